---
patchwatch_agent_settings: {}
