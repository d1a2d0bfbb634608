---
# One host's turn. If it is refused at any point, a later round takes it up again.
- name: Ask before anything is changed
  ansible.builtin.include_tasks: ask.yml

- name: Count how often in a row it was told to switch over
  ansible.builtin.set_fact:
    wave_switches: "{{ wave_switches | default(0) | int + 1 if wave_asked.rc == 5 else 0 }}"

- name: Stop, since nothing switches it over
  ansible.builtin.fail:
    msg: "{{ wave_asked.stdout }} Have patch_switchover_command do that, or do it by hand and run the play again."
  when: wave_asked.rc == 5 and (patch_switchover_command is not defined or wave_switches | int > 3)

- name: Switch over
  ansible.builtin.shell: "{{ patch_switchover_command }}"
  changed_when: true
  when: wave_asked.rc == 5

- name: Patch it
  ansible.builtin.include_tasks: patch.yml
  when: wave_asked.rc == 0
