---
# Hooks for patch-in-waves.yml on Patroni's members:
#
#   ansible-playbook -i inventory --become patch-in-waves.yml -e @patroni.yml -e ...
#
# Set patroni_api and patroni_name where they are not as below. Where the API wants a login or a
# certificate, put curl's flags for that in patroni_curl_flags.
#
# In synchronous_mode, Patroni replaces a synchronous standby that goes down, which patchwatch cannot
# know. Start such clusters with --unchecked, as in patchwatch_start_flags: [--unchecked=team=orders].
wave_patroni: "{{ patroni_api | default('http://127.0.0.1:8008') }}"
wave_curl: "curl --silent --show-error --fail --max-time 120 {{ patroni_curl_flags | default('') }}"

# Patroni picks the member that is furthest ahead. A member that has just lost the lead has nothing to do.
patch_switchover_command: >-
  {{ wave_curl }} {{ wave_patroni }}/replica >/dev/null 2>&1 ||
  {{ wave_curl }} {{ wave_patroni }}/switchover
  --data {{ {'leader': patroni_name | default(inventory_hostname)} | to_json | quote }}

patch_ready_command: >-
  {{ wave_curl }} '{{ wave_patroni }}/replica?lag=10MB' || {{ wave_curl }} {{ wave_patroni }}/primary
