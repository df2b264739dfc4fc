import io
import shutil
import signal

import pytest

import hvti_assets as hvti
from hvti_assets.mirror import push, store
from hvti_assets.mirror.index import mirror_lag
from hvti_assets.mirror.store import Patience
from tests.support.studies import command, configure, rebuild

pytestmark = [pytest.mark.slow, pytest.mark.filterwarnings("ignore::hvti_assets.HvtiWarning")]

FIRST, SECOND = "built_20261013.parquet", "built_20261021.parquet"


@pytest.fixture
def url(study, s3):
    pipeline = study.folder().config.pipeline.model_dump(exclude_defaults=True)
    configure(study.root, pipeline=pipeline | {"mirror": s3.url("bucket/valve")})
    study.push()
    return s3.url("bucket/valve")


def keys(s3):
    return [item["Key"] for item in s3.client().list_objects_v2(Bucket="bucket")["Contents"]]


def test_a_deleted_study_is_restored_verifies_and_reproduces_its_paper(study, url):
    paper = hvti.open_study(study.root, at="lock1").load("adults")
    shutil.rmtree(study.root)
    assert hvti.open_study(url, pin="paper.provenance.json").load("adults").equals(paper)
    command("restore", url, "--study", study.root)
    assert {row.status for row in study.verify(mirror=True)} == {"OK"}
    again = hvti.open_study(study.root, pin="paper.provenance.json")
    assert again.load("adults", final=True).equals(paper)
    assert study.push().copied == []


def test_an_altered_object_is_refused_then_mended_and_a_purged_one_removed(study, url, s3):
    key = next(key for key in keys(s3) if key.endswith(SECOND))
    data = bytearray((study.root / "datasets" / SECOND).read_bytes())
    data[len(data) // 2] ^= 1
    s3.client().put_object(Bucket="bucket", Key=key, Body=bytes(data))
    with pytest.raises(hvti.IntegrityError, match="no longer matches its checksum"):
        hvti.open_study(url).load("built")
    failed = [row.file for row in study.verify(mirror=True) if row.status == "FAIL"]
    assert failed == [f"{SECOND} (mirror)"]
    assert study.push().copied == [SECOND]
    assert len(hvti.open_study(url).load("built")) == 25

    study.withdraw("built", FIRST, message="Wrong")
    study.purge("built", FIRST, message="Held a name")
    study.push()
    assert not [key for key in keys(s3) if key.endswith(FIRST) or "draft" in key]
    with pytest.raises(hvti.HvtiError, match="NO_SUCH_BUCKET"):
        study.push(s3.url("absent/valve"))


@pytest.mark.skipif(not hasattr(signal, "SIGSTOP"), reason="a process cannot be paused here")
def test_a_server_that_stops_mid_push_keeps_the_earlier_state(study, url, s3, monkeypatch):
    rebuild(study.root, 30, "2026-11-02")
    study.register()
    study.cut()
    put = store.Bucket.put

    def put_then_pause_the_server(self, *arguments):
        put(self, *arguments)
        s3.process.send_signal(signal.SIGSTOP)  # Killing it would also lose what it holds.

    with monkeypatch.context() as patched:
        patched.setattr(store.Bucket, "put", put_then_pause_the_server)
        patched.setattr(push, "open_store", lambda to: store.open_store(to, Patience(1, 1)))
        said = command("push", "--study", study.root, status=1).output
    s3.process.send_signal(signal.SIGCONT)
    assert "the mirror s3://bucket/valve: NETWORK_CONNECTION" in said
    copy = hvti.open_study(url)
    assert len(copy.load("adults", final=True)) == 20
    assert {row.status for row in copy.verify()} == {"OK"}
    assert "is behind" in mirror_lag(study.folder())
    study.push()
    assert len(copy.load("adults", final=True)) == 24

    s3.stop()
    with pytest.raises(hvti.HvtiError, match="Could not read from the mirror") as failure:
        mirror_lag(study.folder())
    assert "secret" not in str(failure.value)


def test_an_upload_of_the_index_that_is_cut_short_is_not_its_commit(study, url, s3, monkeypatch):
    class CutShort(io.BytesIO):
        def read(self, size):
            if self.tell():
                raise KeyboardInterrupt
            return super().read(20)

    replace = store.Bucket.replace
    study.tag("lock2")
    with monkeypatch.context() as patched, pytest.raises(KeyboardInterrupt):
        patched.setattr(
            store.Bucket,
            "replace",
            lambda self, key, data, sha: replace(self, key, CutShort(data.read()), sha),
        )
        study.push()
    assert [tag.name for tag in hvti.open_study(url).tags()] == ["lock1"]
    study.push()
    assert [tag.name for tag in hvti.open_study(url).tags()] == ["lock1", "lock2"]
    assert not [key for key in keys(s3) if "draft" in key]
