import json
from pathlib import Path

from tests.io.released import JOBS

here = Path(__file__).parent
values = {job.__name__: job(checkpoint=here / job.__name__).value for job in JOBS}
(here / "values.json").write_text(json.dumps(values, indent=1) + "\n")
