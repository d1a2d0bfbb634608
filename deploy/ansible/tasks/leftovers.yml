---
# A run that was stopped may have left a host patched, and not yet back in service.
- name: Wait for hosts that are still booting
  ansible.builtin.wait_for_connection:
    timeout: 600
  failed_when: false
  when: wave_start.results | map(attribute='stdout') | select('search', 'Waiting for .* to return') | list

- name: Look for the notes of an earlier run
  ansible.builtin.shell: |
    if [ -s {{ wave_note }} ] && ! { {{ wave_reboot | bool | lower }} && cmp -s {{ wave_note }} /proc/sys/kernel/random/boot_id; }
    then echo restarted
    elif {{ wave_back | bool | lower }} && [ ! -e {{ wave_note }} ] && [ -e {{ wave_notes }}.forward ] &&
      flock -n {{ wave_notes }}.lock test ! -s {{ wave_notes }}.forward
    then echo untouched
    elif [ -e {{ wave_notes }}.forward ] || [ -e {{ wave_notes }}.back ]
    then echo begun
    fi
  register: wave_left
  changed_when: false
  # A host that cannot be reached gets no permit either.
  ignore_unreachable: true

- name: Ask whether it has changed
  ansible.builtin.command:
    argv: "{{ wave_permit + ['--', wave.host] }}"
  register: wave_changed
  changed_when: false
  failed_when: false
  delegate_to: localhost
  become: false
  vars:
    ansible_become: false
  when: wave_left.stdout | default('') in ['begun', 'untouched']

# The collector cannot know that, and would keep the permit until the host has had time to boot.
- name: Give back a permit that was never used, since the rollout has turned round
  ansible.builtin.command:
    argv: ["{{ wave_program }}", permit, --release, --, "{{ wave.host }}"]
  changed_when: true
  delegate_to: localhost
  become: false
  vars:
    ansible_become: false
  when: wave_left.stdout | default('') == 'untouched' and wave_changed.rc == 4

- name: Bring it back
  ansible.builtin.include_tasks: return.yml
  vars:
    wave_is_new: "{{ wave_left.stdout == 'restarted' }}"
  when: wave_left.stdout | default('') == 'restarted' or wave_changed.rc | default(0) == 4
