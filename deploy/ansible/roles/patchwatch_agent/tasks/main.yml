---
# It is not among the argument specs, whose check prints its arguments in verbose runs.
- name: Require a token
  ansible.builtin.assert:
    that: patchwatch_agent_token is defined
    fail_msg: Set patchwatch_agent_token to the output of `patchwatch token create fleet --scope ingest`.
    quiet: true

- name: See whether systemd runs, which it does not while an image is built
  ansible.builtin.stat:
    path: /run/systemd/system
  register: patchwatch_agent_systemd

- name: Copy the package
  ansible.builtin.copy:
    src: "{{ patchwatch_agent_package }}"
    dest: /var/cache/patchwatch-agent.deb
    mode: "0644"

- name: Install the package
  ansible.builtin.apt:
    deb: /var/cache/patchwatch-agent.deb

- name: Save the token
  ansible.builtin.copy:
    content: "{{ patchwatch_agent_token }}\n"
    dest: /etc/patchwatch/token
    owner: root
    group: patchwatch-agent
    mode: "0640"
  no_log: true
  notify: Restart the agent

- name: Save the certificate of the collector's authority
  ansible.builtin.copy:
    src: "{{ patchwatch_agent_ca }}"
    dest: /etc/patchwatch/ca.pem
    mode: "0644"
  when: patchwatch_agent_ca is defined
  notify: Restart the agent

- name: Write the settings
  ansible.builtin.template:
    src: agent.toml.j2
    dest: /etc/patchwatch/agent.toml
    owner: root
    group: patchwatch-agent
    mode: "0640"
    # Fails on a wrong key, a collector that is out of reach, or a token that it refuses.
    validate: patchwatch-agent check --config %s
  notify: Restart the agent

- name: Start the agent, now and at boot
  ansible.builtin.systemd:
    name: patchwatch-agent
    enabled: true
    state: started
  when: patchwatch_agent_systemd.stat.exists
