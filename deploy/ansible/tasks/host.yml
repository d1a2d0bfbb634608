---
# One host's turn. If it is refused at any point, a later round takes it up again.
- name: Ask before anything is changed
  ansible.builtin.include_tasks: ask.yml

- name: Stop, since nothing can switch over
  ansible.builtin.fail:
    msg: "{{ wave_asked.stdout }} Set patch_switchover_command, or do it by hand and run the play again."
  when: wave_asked.rc == 5 and patch_switchover_command is not defined

- name: Switch over
  ansible.builtin.shell: "{{ patch_switchover_command }}"
  changed_when: true
  when: wave_asked.rc == 5

- name: Patch it
  ansible.builtin.include_tasks: patch.yml
  when: wave_asked.rc == 0
