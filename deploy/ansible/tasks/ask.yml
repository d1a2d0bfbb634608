---
# Roles and health may change at any moment, so this comes just before each step that could hurt.
- name: Ask for a permit
  ansible.builtin.command:
    argv: "{{ wave_permit + ['--wait=15s', '--', wave.host] }}"
  register: wave_asked
  changed_when: false
  # A collector that is away means no, and the next round waits for it.
  failed_when: false
  delegate_to: localhost
  become: false
  vars:
    ansible_become: false

- name: Show why not
  ansible.builtin.debug:
    msg: "{{ wave_asked.stdout or wave_asked.stderr }}"
  when: wave_asked.rc != 0
