# Holds kured's reboots unless some started rollout has a host that may go. Give kured:
#
#   --prometheus-url=URL --alert-filter-regexp=^PatchwatchHoldsReboots$ --alert-filter-match-only
#
# It fires most of the time, and also while no collector answers. So route it to no receiver.
groups:
  - name: patchwatch-kured
    rules:
      - alert: PatchwatchHoldsReboots
        expr: absent(patchwatch_next_step{decision="go", simulated="false"} == 1)
        labels:
          severity: none
