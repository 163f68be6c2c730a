"""The text of a job whose one task is a shell script."""
import json

from harness import IMAGE

MOUNT = 'volume_mount {\n volume = "data"\n destination = "/mnt/data"\n}\n'
SLEEP_FOREVER = "while :; do sleep 600 & wait; done"


def format_job(script: str, driver: str = "raw_exec", job: str = "", group: str = "",
               task: str = "", config: str = "") -> str:
    image = "" if driver == "raw_exec" else f'image = "{IMAGE}"'
    return f"""
job "app" {{
  {job}
  group "main" {{
    {group}
    task "work" {{
      driver = "{driver}"
      config {{
        {image}
        command = "sh"
        args    = ["-c", {json.dumps(script)}]
        {config}
      }}
      {task}
    }}
  }}
}}
"""
