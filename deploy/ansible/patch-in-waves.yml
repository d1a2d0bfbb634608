---
# Patches hosts in waves, and stops after the first wave that patchwatch's gate does not pass.
#
#   export PATCHWATCH_URL=https://collector.example:7741 PATCHWATCH_TOKEN=...
#   ansible-playbook -i inventory --become patch-in-waves.yml -e '{
#     "patchwatch_rollout": "6.1.0-50-amd64",
#     "patch_command": "apt-get install -y linux-image-6.1.0-50-amd64"}'
#
# Where the patch has an id for each architecture, set patchwatch_rollout for each group of hosts.
# The gate is then asked about all of those that the play has reached.
#
# `patchwatch` runs on the control machine. A read token is enough, unless patchwatch_mark is set.
# `patchwatch plan --ansible > waves.ini` writes the waves. Add it to your own: -i inventory -i waves.ini.
# Without it, order the inventory so that each instance type has hosts in the last wave: they are the controls.
- name: Patch in waves
  hosts: "{{ patch_hosts | default(wave_groups or 'databases') }}"
  serial: >-
    {{ patch_waves | default(wave_groups | map('extract', groups) | map('length') | list
                             or ['10%', '20%', '30%', '100%']) }}
  any_errors_fatal: true
  gather_facts: false

  # Defaults. An inventory or -e sets them by the names on the right.
  vars:
    wave_groups: "{{ groups | select('match', 'patchwatch_wave_') | sort | list }}"
    wave_reboot: "{{ patch_reboot | default(true) }}"
    wave_program: "{{ patchwatch_program | default('patchwatch') }}"
    # The name under which the host's agent reports.
    wave_host: "{{ patchwatch_host | default(inventory_hostname) }}"
    # Declare each host's patch time, for a patch that changes no fingerprint.
    wave_mark: "{{ patchwatch_mark | default(false) }}"
    # It overrides the collector's stored policy, and any acceptance.
    wave_limit: "{{ ['--max-change=' ~ patchwatch_max_change] if patchwatch_max_change is defined else [] }}"
    wave_wait: "{{ patchwatch_wait | default('12h') }}"
    # The rollouts of this wave's hosts and of the earlier waves'.
    wave_rollouts: >-
      {{ ansible_play_hosts_all | map('extract', hostvars) | selectattr('wave_rollout', 'defined')
         | map(attribute='wave_rollout') | map('string') | unique | list }}

  tasks:
    - name: Check the variables
      ansible.builtin.assert:
        that: patch_command is defined and patchwatch_rollout is defined
        fail_msg: Set patch_command, and patchwatch_rollout to the rollout's id or name, such as the new kernel release
        quiet: true

    # Otherwise two nodes of a cluster could go down together.
    - name: Check that these hosts are of one planned wave
      ansible.builtin.assert:
        that: wave_groups | map('extract', groups) | map('intersect', ansible_play_batch) | select | list | length <= 1
        fail_msg: The batch mixes waves. Do not use --limit or patch_waves with a plan; write the plan again instead
        quiet: true

    - name: Check that the collector answers, before any host is changed
      ansible.builtin.command:
        argv: ["{{ wave_program }}", api, rollouts?limit=1]
      changed_when: false
      run_once: true
      delegate_to: localhost
      become: false
      vars: &unprivileged
        ansible_become: false

    - name: Patch
      ansible.builtin.shell: "{{ patch_command }}"
      changed_when: true

    - name: Note the rollout that this host is in
      ansible.builtin.set_fact:
        wave_rollout: "{{ patchwatch_rollout }}"

    - name: Reboot
      ansible.builtin.reboot:
      when: wave_reboot | bool

    - name: Ask patchwatch
      delegate_to: localhost
      become: false
      vars: *unprivileged
      when: not ansible_check_mode
      block:
        - name: Declare the patch
          ansible.builtin.command:
            argv: ["{{ wave_program }}", mark, --at=now, "--where=host={{ wave_host }}", --, "{{ patchwatch_rollout }}"]
          changed_when: true
          when: wave_mark | bool

        # Until it has, the gate knows only the waves before, and could pass on those.
        - name: Wait up to 15 minutes until the collector has seen the patch
          ansible.builtin.command:
            argv: ["{{ wave_program }}", api, "hosts/{{ wave_host }}/events?limit=1000"]
          changed_when: false
          register: wave_events
          until: >-
            wave_events.rc == 0 and
            ((wave_events.stdout | from_json)['items'] | selectattr('rollout', 'eq', patchwatch_rollout | string) | list
             or (wave_events.stdout | from_json)['items'] | selectattr('rollout_name', 'eq', patchwatch_rollout | string))
            | map(attribute='kind') | list | last | default('none') in ['patched', 'joined']
          retries: 180
          delay: 5
          when: not wave_mark | bool

        # It exits with 1 for a fail and 3 for "not yet known". Either stops the play.
        - name: Wait for the gate
          ansible.builtin.command:
            argv: >-
              {{ [wave_program, 'gate'] + wave_limit + ['--wait=' ~ wave_wait, '--'] + wave_rollouts }}
          changed_when: false
          run_once: true
