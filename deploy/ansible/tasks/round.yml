---
# Waits until some hosts may go, and takes them through the patch together.
- name: Ask patchwatch
  run_once: true
  delegate_to: localhost
  become: false
  vars:
    ansible_become: false
    wave_next: "{{ [wave_program, 'next', '--json'] + wave_direction + wave_all | map(attribute='flag') | list }}"
  block:
    - name: Ask which hosts go next
      ansible.builtin.command:
        argv: "{{ wave_next + ['--'] + wave_rollouts }}"
      register: wave_first
      changed_when: false
      failed_when: false

    - name: Show why
      ansible.builtin.debug:
        msg: "{{ (wave_first.stdout | from_json).reason if wave_first.stdout else wave_first.stderr }}"

    - name: Wait until a host may go
      ansible.builtin.command:
        argv: "{{ wave_next + ['--wait=' ~ patchwatch_wait | default('15m'), '--'] + wave_rollouts }}"
      register: wave_step
      changed_when: false
      failed_when: wave_step.rc not in [0, 1, 3, 4]

- name: Stop, if the rollout has
  ansible.builtin.fail:
    msg: "{{ (wave_step.stdout | from_json).reason }}"
  when: wave_step.rc == 1 or wave_step.rc == 3 and patchwatch_wait is defined
  run_once: true

- name: End, if every host is done
  ansible.builtin.meta: end_play
  when: wave_step.rc == 4

# No more than Ansible works on at once, so that each restart follows straight on its last question.
- name: Take these hosts through the patch
  ansible.builtin.include_tasks: host.yml
  when: wave.host in (wave_step.stdout | from_json).hosts[:ansible_forks]
