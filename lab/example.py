"""The tutorial's training program. It only counts, and so needs no framework."""

import itertools
import os
import time
from pathlib import Path

saves = Path(os.environ["NODEAGENT_RUN_CHECKPOINT_DIR"])
resume_from = os.environ.get("NODEAGENT_RUN_RESUME_FROM")

done = int(Path(resume_from).read_text()) if resume_from else 0
print(f"resuming after step {done}" if done else "starting from nothing")
for step in itertools.count(done + 1):
    time.sleep(0.1)
    if step % 20 == 0 and os.environ["RANK"] == "0":
        (saves / f"step-{step}").write_text(str(step))
        (saves / f"step-{step}.done").touch()
