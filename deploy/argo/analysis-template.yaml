# Makes a step of an Argo rollout wait for patchwatch's gate. It needs Argo Rollouts 1.8 or later.
#
#   kubectl create secret generic patchwatch --from-literal=token="$(patchwatch token create argo --scope read)"
#   kubectl apply -f analysis-template.yaml
#
# Then, after each wave in the Rollout's steps:
#
#   - analysis:
#       templates: [{templateName: patchwatch-gate}]
#       args: [{name: rollout, value: 6.1.0-50-amd64}]
#
# To ask about every other rollout in progress too, as when the patch has a kernel for each
# architecture, add {name: all, value: 'true'}.
apiVersion: argoproj.io/v1alpha1
kind: AnalysisTemplate
metadata:
  name: patchwatch-gate
spec:
  args:
    - name: rollout
    - name: all
      value: 'false'
    - name: collector
      value: http://patchwatch:7741
    # Empty for the collector's stored policy. A number overrides that, and any acceptance.
    - name: max-change
      value: ''
    - name: token
      valueFrom:
        secretKeyRef:
          name: patchwatch
          key: token
  metrics:
    - name: gate
      # Long enough for the wave's hosts to report their patch. Until then the gate knows only the
      # waves before, and an unknown rollout is an error.
      initialDelay: 10m
      # Keep both. With only the first, "unknown" fails; with only the second, it passes.
      successCondition: result == "pass"
      failureCondition: result == "fail"
      # The first pass goes on and the first fail aborts. Twelve hours of "unknown" pause the rollout.
      consecutiveSuccessLimit: 1
      failureLimit: 0
      interval: 5m
      count: 144
      inconclusiveLimit: 144
      # Errors are retried after 10 seconds, so this outlasts a collector's restart.
      consecutiveErrorLimit: 30
      provider:
        web:
          url: '{{args.collector}}/api/v1/rollouts/{{args.rollout}}/gate?all={{args.all}}&max_change_pct={{args.max-change}}'
          headers:
            - key: Authorization
              value: Bearer {{args.token}}
          timeoutSeconds: 60
          jsonPath: '{$.decision}'
