---
# Takes hosts through a patch on patchwatch's permits, until all have it or the rollout stops.
#
#   export PATCHWATCH_URL=https://collector.example:7741 PATCHWATCH_TOKEN=...
#   ansible-playbook -i inventory --become patch-in-waves.yml -e '{
#     "patchwatch_rollout": "6.1.0-50-amd64",
#     "patch_command": "apt-get install -y linux-image-6.1.0-50-amd64"}'
#
# `patchwatch` runs on the control machine, with a token of the scope `rollout`. The play may be
# stopped and run again at any moment. docs/automating.md lists its variables and hooks, and
# patroni.yml has hooks for Patroni.
- name: Patch on permits
  hosts: "{{ patch_hosts | default('databases') }}"
  any_errors_fatal: true
  gather_facts: false

  # Defaults. An inventory or -e sets them by the names on the right.
  vars:
    wave_reboot: "{{ patch_reboot | default(true) }}"
    wave_back: "{{ patch_rollback | default(false) }}"
    wave_program: "{{ patchwatch_program | default('patchwatch') }}"
    wave_mark: "{{ patchwatch_mark | default(false) }}"
    wave_direction: "{{ ['--back'] if wave_back | bool else [] }}"
    wave_all: "{{ ansible_play_hosts_all | map('extract', hostvars, 'wave') | list }}"
    wave_rollouts: "{{ wave_all | map(attribute='rollout') | unique | list }}"
    wave_permit: "{{ [wave_program, 'permit', '--rollout=' ~ wave.rollout] + wave_direction }}"
    # A file on the host says how far it has come. It is empty until patch_command has run, and then
    # holds the id of that boot.
    wave_notes: "~/.ansible/patchwatch-{{ (wave.host ~ ' ' ~ wave.rollout) | hash('sha1') }}"
    wave_note: "{{ wave_notes }}.{{ 'back' if wave_back | bool else 'forward' }}"

  tasks:
    - name: Check the variables
      ansible.builtin.assert:
        that: patch_command is defined and patchwatch_rollout is defined
        fail_msg: Set patch_command, and patchwatch_rollout to the rollout's id or name, such as the new kernel release
        quiet: true

    - name: Note each host's rollout, and the name under which its agent reports
      ansible.builtin.set_fact:
        wave:
          rollout: "{{ patchwatch_rollout | string }}"
          host: "{{ patchwatch_host | default(inventory_hostname) }}"
          flag: "--host={{ patchwatch_host | default(inventory_hostname) }}"

    - name: End here in check mode, since a permit is a change
      ansible.builtin.meta: end_play
      when: ansible_check_mode

    - name: Start the rollout, if nobody has
      ansible.builtin.command:
        argv: >-
          {{ [wave_program, 'start', '--roll-back' if wave_back | bool else '--if-new']
             + patchwatch_start_flags | default(['--standalone'])
             + (['--max-change=' ~ patchwatch_max_change] if patchwatch_max_change is defined else [])
             + wave_all | selectattr('rollout', 'eq', item) | map(attribute='flag') | list + ['--', item] }}
      loop: "{{ wave_rollouts }}"
      register: wave_start
      changed_when: false
      run_once: true
      delegate_to: localhost
      become: false
      vars:
        ansible_become: false

    - name: Show where it stands
      ansible.builtin.debug:
        msg: "{{ wave_start.results | map(attribute='stdout_lines') | flatten }}"
      run_once: true

    - name: Finish what an earlier run left
      ansible.builtin.import_tasks: tasks/leftovers.yml

    # Ansible has no endless loop, and reads all of a loop's files at once. So this is a loop of loops.
    - name: Go round by round
      ansible.builtin.include_tasks: tasks/rounds.yml
      loop: "{{ range(200) | list }}"
      loop_control:
        loop_var: wave_lap

    - name: Give up
      ansible.builtin.fail:
        msg: The rollout is not over after 4,000 rounds. Run the play again to go on
