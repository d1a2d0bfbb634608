---
argument_specs:
  main:
    short_description: Install and configure the patchwatch agent on Debian or Ubuntu
    options:
      patchwatch_agent_package:
        description: The .deb from `make package`, on the control machine.
        type: path
        required: true
      patchwatch_agent_collectors:
        description: The URLs of the collectors.
        type: list
        elements: str
        required: true
      patchwatch_agent_ca:
        description: A copy of the collector's ca.pem on the control machine, if its certificate is a private one.
        type: path
      patchwatch_agent_settings:
        description: Further keys of agent.toml, such as `interval`, `label` and `probe`.
        type: dict
