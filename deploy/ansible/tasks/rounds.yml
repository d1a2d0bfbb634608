---
- name: Go round by round
  ansible.builtin.include_tasks: round.yml
  loop: "{{ range(20) | list }}"
  loop_control:
    loop_var: wave_round
