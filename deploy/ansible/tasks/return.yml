---
# Waits until a host's database is up and has caught up, and puts it back into service.
- name: Tell patchwatch
  delegate_to: localhost
  become: false
  vars:
    ansible_become: false
  block:
    - name: Declare a patch that changes no fingerprint
      ansible.builtin.command:
        argv: >-
          {{ [wave_program, 'mark', '--remove' if wave_back | bool else '--at=now',
              '--where=host=' ~ wave.host, '--', wave.rollout] }}
      changed_when: true
      when: wave_mark | bool and wave_is_new | bool

    # The collector gives a host up after its own --boot-time. Catching up may take longer.
    - name: Wait until its database is up and has caught up
      ansible.builtin.command:
        argv: ["{{ wave_program }}", permit, --returned, --wait=24h, --, "{{ wave.host }}"]
      changed_when: false

- name: Wait until it is ready
  ansible.builtin.shell: "{{ patch_ready_command }}"
  register: wave_ready
  until: wave_ready.rc == 0
  retries: 180
  delay: 5
  changed_when: false
  when: patch_ready_command is defined

- name: Let it serve again
  ansible.builtin.shell: "{{ patch_undrain_command }}"
  changed_when: true
  when: patch_undrain_command is defined

- name: Note that it is done
  ansible.builtin.shell: rm -f {{ wave_notes }}.*
  changed_when: true
