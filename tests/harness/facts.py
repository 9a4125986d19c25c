"""The shim gathers facts on threads of its own, so a test may have to wait for one."""


def await_fact(job, key):
    def recorded():
        journals = list(job.dossiers.rglob("journal"))
        return len(journals) == len(job.ranks) and all(key.encode() in path.read_bytes() for path in journals)

    job.wait_until(recorded, f"the fact {key}", interval=0.3)
