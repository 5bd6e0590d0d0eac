"""Output folders on an S3 server."""

import shutil

import pytest

from grids import assert_same_predictions
from tabtide import TabtideError, storage
from tabtide.experiments import remote_folder
from tabtide.experiments.recorder import RunRecorder


@pytest.fixture
def run(cli, job, s3, tmp_path):
    storage.write_yaml(tmp_path / "job.yaml", job)
    return lambda out, **options: cli("run", "job.yaml", "--local", "--out", out, **options)


def keys(bucket, prefix):
    return {each.key for each in bucket.objects.filter(Prefix=prefix) if each.size}


def test_an_interrupted_run_resumes_from_the_bucket(run, cli, s3, local, tmp_path, monkeypatch):
    uri, record, numbers = f"s3://{s3.name}/my runs", RunRecorder.record, []

    def watched(recorder, result):
        record(recorder, result)
        numbers.append(result.checkpoint.number)
        if len(numbers) == 20:
            raise KeyboardInterrupt

    monkeypatch.setattr(RunRecorder, "record", watched)
    run(uri, fails=True)
    assert f"{uri}/report.html" in run(uri)
    assert numbers == list(range(1, 44))
    assert not [key for key in keys(s3, "my runs") if "journal" in key]
    cli("fetch", uri, "--out", "fetched")
    assert_same_predictions(tmp_path / "fetched", local)


def test_a_record_is_sent_after_the_files_that_it_vouches_for(s3, local, tmp_path, monkeypatch):
    sent = []
    monkeypatch.setattr(
        remote_folder.RemoteFolder, "_send", lambda _, file: sent.append(file.path.name)
    )
    remote_folder.RemoteFolder(f"s3://{s3.name}/ordered", local).push()
    assert sorted(sent[-6:]) == ["result.json"] * 4 + ["tabtide.json"] * 2


def test_a_prefix_with_other_files_is_left_alone(run, s3):
    s3.put_object(Key="theirs/results.csv", Body=b"precious")
    assert "not from tabtide" in run(f"s3://{s3.name}/theirs", fails=True)
    assert keys(s3, "theirs") == {"theirs/results.csv"}


def test_bad_storage_is_refused_before_any_work(run):
    printed = run("s3://no-such-bucket/out", fails=True)
    assert "Could not use s3://no-such-bucket/out" in printed and "Training" not in printed
    assert "a path or an s3:// URI" in run("ftp://127.0.0.1/out", fails=True)


def test_results_that_cannot_be_sent_are_kept(s3):
    doomed = s3.meta.client
    doomed.create_bucket(Bucket="doomed")
    with pytest.raises(TabtideError) as refusal, remote_folder.output("s3://doomed/out") as folder:
        (folder / "results.csv").write_text("precious")
        doomed.delete_object(Bucket="doomed", Key="out/.tabtide/format.json")
        doomed.delete_bucket(Bucket="doomed")
    assert str(folder) in str(refusal.value)
    assert (folder / "results.csv").read_text() == "precious"
    shutil.rmtree(folder)
