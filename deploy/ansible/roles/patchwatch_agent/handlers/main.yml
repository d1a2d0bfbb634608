---
- name: Restart the agent
  ansible.builtin.systemd:
    name: patchwatch-agent
    state: restarted
  when: patchwatch_agent_systemd.stat.exists
