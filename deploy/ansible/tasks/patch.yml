---
- name: Note that the host is being worked on
  ansible.builtin.shell: mkdir -p ~/.ansible && touch {{ wave_note }}
  changed_when: true

- name: Drain
  ansible.builtin.shell: "{{ patch_drain_command }}"
  changed_when: true
  when: patch_drain_command is defined

- name: Ask again before the patch
  ansible.builtin.include_tasks: ask.yml

# The command of a run that was killed may still be at work. Then this waits for it, and does no more.
- name: Patch
  ansible.builtin.shell: >-
    flock -o {{ wave_notes }}.lock sh -ec
    'test -s "$0" || { sh -c "$1"; cat /proc/sys/kernel/random/boot_id >"$0"; sync "$0"; }'
    {{ wave_note }} {{ patch_command | string | quote }}
  changed_when: true
  when: wave_asked.rc == 0

- name: Ask again before the reboot
  ansible.builtin.include_tasks: ask.yml
  when: wave_asked.rc == 0 and wave_reboot | bool

- name: Reboot
  ansible.builtin.reboot:
  when: wave_asked.rc == 0 and wave_reboot | bool

- name: Bring it back
  ansible.builtin.include_tasks: return.yml
  vars:
    wave_is_new: "{{ wave_asked.rc == 0 }}"
  when: wave_asked.rc in [0, 4]

- name: Let it serve again while it waits
  ansible.builtin.shell: "{{ patch_undrain_command }}"
  changed_when: true
  when: wave_asked.rc not in [0, 4] and patch_undrain_command is defined
