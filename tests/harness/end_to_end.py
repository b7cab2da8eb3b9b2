from tests.harness.events import regular, shop, till, write_jsonl


def end_to_end(site, model_dir):
    """History in, a silence, its alert out, and the risks of `score`. Gives all that was printed."""
    history, later = shop(60, days=100, seed=51) + regular("ann", 100) + till(98, 100), till(100, 115)
    site.publish(model_dir)
    said = [site.run("send", write_jsonl(site.folder / "history.jsonl", history))]
    worker = site.worker(threshold=0.5)
    site.settle()
    site.send(later)
    site.settle()
    (alert,) = site.alerts("ann")
    assert alert["data"]["reasons"][0]["fact"] == "silence"
    site.assert_risks_match_score(history + later, model_dir)
    said += [site.run("status"), site.run("customer", "ann")]
    assert "Alerted on" in said[-1].stdout
    return worker.log + "".join(result.stdout + result.stderr for result in said)
