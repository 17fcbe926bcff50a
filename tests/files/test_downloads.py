"""Benchmarks come from a server of the test's own, which has a certificate and can misbehave."""

import importlib.util
import io
import pickle
import re
import shutil
import ssl
import threading
import zipfile
from dataclasses import dataclass, field
from http.server import BaseHTTPRequestHandler, ThreadingHTTPServer
from pathlib import Path

import pytest
import requests
import torch
import trustme
from torch_geometric import datasets

from attention_capture import AttngraphError, load_dataset
from attention_capture.builtin.datasets import ogb_sets
from attention_capture.builtin.datasets.single_graphs import PUBLISHED
from benchmarks.ogb_layout import write_set

EDGES = "/new_data/texas/out1_graph_edges.txt"


@dataclass
class Site:
    url: str = ""
    files: dict = field(default_factory=dict)
    announced: dict = field(default_factory=dict)  # a length other than the true one, or None for none
    moved: dict = field(default_factory=dict)
    asked: list = field(default_factory=list)


def serve(site, authority=None):
    class Handler(BaseHTTPRequestHandler):
        def do_GET(self):
            site.asked.append(self.path)
            body = site.files.get(self.path, b"")
            self.send_response(302 if self.path in site.moved else 200 if self.path in site.files else 404)
            if self.path in site.moved:
                self.send_header("Location", site.moved[self.path])
            if (length := site.announced.get(self.path, len(body))) is not None:
                self.send_header("Content-Length", str(length))
            self.end_headers()
            self.wfile.write(body)

        def log_message(self, *_):
            pass

    server = ThreadingHTTPServer(("127.0.0.1", 0), Handler)
    if authority is not None:
        context = ssl.create_default_context(ssl.Purpose.CLIENT_AUTH)
        authority.issue_cert("127.0.0.1").configure_cert(context)
        server.socket = context.wrap_socket(server.socket, server_side=True)
    site.url = f"{'http' if authority is None else 'https'}://127.0.0.1:{server.server_port}"
    threading.Thread(target=server.serve_forever, args=(0.01,), daemon=True).start()
    return server


@pytest.fixture
def site(monkeypatch, tmp_path_factory):
    """Stands in for every host, and holds nothing at first."""
    site, authority, trusted = Site(), trustme.CA(), tmp_path_factory.mktemp("site") / "authority.pem"
    authority.cert_pem.write_to_path(trusted)
    monkeypatch.setenv("REQUESTS_CA_BUNDLE", str(trusted))
    monkeypatch.setenv("no_proxy", "127.0.0.1")
    get = requests.get
    with serve(site, authority) as server:

        def get_here(url, **options):
            assert url.startswith("https://")
            return get(re.sub("^https://[^/]+", site.url, url), **options)

        monkeypatch.setattr(requests, "get", get_here)
        monkeypatch.setattr(datasets.WebKB, "url", site.url)
        yield site
        server.shutdown()


@pytest.fixture
def texas(site, data_root):
    for path in (data_root / "WebKB/texas/raw").iterdir():
        site.files[f"/{'splits' if path.suffix == '.npz' else 'new_data/texas'}/{path.name}"] = (
            path.read_bytes()
        )
    return site


def files_in(folder):
    return {
        path.relative_to(folder).as_posix(): path.read_bytes() for path in folder.rglob("*") if path.is_file()
    }


def zipped(files):
    archive = io.BytesIO()
    with zipfile.ZipFile(archive, "w") as writer:
        for name, content in files.items():
            writer.writestr(name, content)
    return archive.getvalue()


def test_a_download_is_made_once(texas, tmp_path):
    assert [load_dataset("texas", tmp_path).edges.shape for _ in range(2)] == [(2, 325)] * 2
    assert sorted(texas.asked) == sorted(texas.files)


@pytest.mark.parametrize(
    ("announces", "message"),
    [(True, "the transfer was cut off"), (False, "165 edges where 325 are published")],
)
def test_a_download_that_is_cut_off_is_not_kept(texas, tmp_path, announces, message):
    whole = texas.files[EDGES]
    texas.files[EDGES] = b"".join(whole.splitlines(keepends=True)[:166])
    texas.announced[EDGES] = len(whole) if announces else None
    with pytest.raises(AttngraphError, match=message):
        load_dataset("texas", tmp_path)
    assert not files_in(tmp_path / "WebKB/texas/raw")
    texas.files[EDGES] = whole
    assert load_dataset("texas", tmp_path).edges.shape == (2, 325)


def test_a_certificate_of_an_unknown_authority_is_refused(texas, tmp_path, monkeypatch):
    trustme.CA().cert_pem.write_to_path(tmp_path / "other.pem")
    monkeypatch.setenv("REQUESTS_CA_BUNDLE", str(tmp_path / "other.pem"))
    with pytest.raises(AttngraphError, match="certificate could not be verified"):
        load_dataset("texas", tmp_path)
    assert not texas.asked


def test_a_redirection_to_plain_http_is_refused(texas, tmp_path):
    plain = Site(files=texas.files)
    with serve(plain) as server:
        texas.moved[EDGES] = plain.url + EDGES
        with pytest.raises(AttngraphError, match="without a certificate"):
            load_dataset("texas", tmp_path)
        server.shutdown()
    assert not files_in(tmp_path)


def test_a_short_file_of_the_users_is_refused_and_stays(site, data_root, tmp_path):
    raw = shutil.copytree(data_root / "WebKB/texas/raw", tmp_path / "WebKB/texas/raw")
    load_dataset("texas", tmp_path)  # leaves a cache of the whole graph
    edges = raw / "out1_graph_edges.txt"
    edges.chmod(0o644)
    edges.write_bytes(b"".join(edges.read_bytes().splitlines(keepends=True)[:166]))
    before = files_in(raw)
    with pytest.raises(AttngraphError, match=r"165 edges where 325 are published.*left alone"):
        load_dataset("texas", tmp_path)
    assert (files_in(raw), site.asked) == (before, [])


def test_neither_pygs_cache_nor_a_damaged_one_of_ours_is_believed(site, data_root, tmp_path):
    folder = shutil.copytree(data_root / "WebKB/texas/raw", tmp_path / "WebKB/texas/raw").parent
    (folder / "processed").mkdir()
    (folder / "processed/data.pt").write_bytes(b"the user's")
    load_dataset("texas", tmp_path)
    [cache] = folder.glob("attngraph-cache/*/data.pt")
    cache.write_bytes(cache.read_bytes()[:100])
    assert load_dataset("texas", tmp_path).edges.shape == (2, 325)
    assert files_in(folder / "processed") == {"data.pt": b"the user's"}


def test_a_dataset_loads_where_no_cache_can_be_written(site, data_root, tmp_path):
    folder = shutil.copytree(data_root / "WebKB/texas/raw", tmp_path / "WebKB/texas/raw").parent
    (folder / "attngraph-cache").touch()  # stops even root, as permissions would not
    assert load_dataset("texas", tmp_path).edges.shape == (2, 325)


def test_zincs_pickles_stay_when_its_indices_cannot_be_had(site, tmp_path, caplog):
    raw = tmp_path / "ZINC/raw"
    raw.mkdir(parents=True)
    molecule = {"atom_type": torch.tensor([0, 1]), "bond_type": 1 - torch.eye(2)}
    for part in ("train", "val", "test"):
        (raw / f"{part}.pickle").write_bytes(
            pickle.dumps([molecule | {"logP_SA_cycle_normalized": torch.ones(1)}])
        )
    before = files_in(raw)
    with pytest.raises(AttngraphError, match=r"put train.index, val.index, test.index \(from https"):
        load_dataset("zinc", tmp_path)
    assert files_in(raw) == before

    indices = site.asked[0].rpartition("/")[0]
    site.files = {f"{indices}/{part}.index": b"0\n" for part in ("train", "val", "test")}
    with pytest.raises(AttngraphError, match="3 graphs where 12000 are published"):
        load_dataset("zinc", tmp_path)
    assert files_in(raw) == before

    for part in ("train", "val", "test"):
        (raw / f"{part}.index").write_text("0\n")
    assert load_dataset("zinc", tmp_path).samples == 3
    assert "has 3 graphs, and the published set has 12000" in caplog.text


def test_an_archive_gives_only_the_files_that_are_missing(site, data_root, tmp_path):
    given = files_in(data_root / "TUDataset/MUTAG/raw")
    archive = zipped({f"MUTAG/{name}": content for name, content in (given | {"MUTAG_A.txt": b"x"}).items()})
    raw = tmp_path / "TUDataset/MUTAG/raw"
    raw.mkdir(parents=True)
    (raw / "MUTAG_A.txt").write_bytes(given["MUTAG_A.txt"])
    site.files["/graphkerneldatasets/MUTAG.zip"] = archive[:-50]
    with pytest.raises(AttngraphError, match="not a whole zip archive"):
        load_dataset("mutag", tmp_path)
    site.files["/graphkerneldatasets/MUTAG.zip"] = archive
    assert load_dataset("mutag", tmp_path).samples == 188
    assert files_in(raw).items() <= given.items()


def advice_for(attngraph, name):
    """The folder and the files that the one line of failure names."""
    done = attngraph("capture", name, "--data-root", "data", "-o", "runs")
    [line] = done.err.splitlines()
    listed, folder = re.search(r"\): put (.*) in (data/\S+), or name another folder", line).groups()
    assert done.status == 1
    assert re.search(r"\(from [^)]*https://", listed)
    return Path(folder), re.split(", | and ", re.sub(r" \(from [^)]*\)", "", listed))


@pytest.mark.parametrize("name", [*PUBLISHED, "mutagenicity", "mutag", "zinc"])
def test_every_benchmark_says_what_to_fetch(attngraph, site, data_root, name):
    folder, files = advice_for(attngraph, name)
    ours = data_root / folder.relative_to("data")
    assert all((ours / file).exists() for file in files) or name in (
        "roman-empire",
        "amazon-ratings",
        "questions",
    )


@pytest.mark.parametrize("name", ["cora", "wisconsin", "chameleon", "minesweeper", "mutag"])
def test_following_the_advice_is_enough(attngraph, site, data_root, name):
    folder, files = advice_for(attngraph, name)
    for file in files:
        (folder / file).parent.mkdir(parents=True, exist_ok=True)
        shutil.copy(data_root / folder.relative_to("data") / file, folder / file)
    site.asked.clear()
    assert (load_dataset(name, "data").name, site.asked) == (name, [])


@pytest.mark.parametrize("name", ["pattern", "cluster"])
def test_following_the_advice_is_enough_for_the_block_models(attngraph, site, name):
    folder, [file] = advice_for(attngraph, name)
    graph = {"x": torch.eye(2), "edge_index": torch.tensor([[0, 1], [1, 0]]), "y": torch.tensor([0, 1])}
    torch.save([[graph] * 2] * 3, folder / file)
    assert (file, load_dataset(name, "data").samples) == (f"{name.upper()}_v2.pt", 6)


@pytest.fixture
def no_prompt(monkeypatch):
    if importlib.util.find_spec("ogb") is None:  # importing it here would ask PyPI for news
        pytest.skip("needs the ogb extra")
    monkeypatch.setattr("builtins.input", lambda *_: pytest.fail("a question that nobody can see"))


@pytest.mark.parametrize("name", ["ogbg-molesol", "ogbg-ppa", "ogbg-code2"])
def test_ogb_needs_only_what_the_advice_names_and_leaves_the_users_files(
    attngraph, site, no_prompt, data_root, tmp_path, name
):
    folder, files = advice_for(attngraph, name)
    whole = data_root / "OGB/ogbg_molesol" if "mol" in name else write_set(tmp_path / "whole", name, 20)
    (folder / "processed").mkdir()
    (folder / "processed/notes.txt").write_text("the user's")
    for file in files:
        assert advice_for(attngraph, name)[1] == files[files.index(file) :]
        (folder / file).parent.mkdir(parents=True, exist_ok=True)
        shutil.copy(whole / file, folder / file)
    before = files_in(folder)
    site.asked.clear()
    assert not list(folder.glob("RELEASE*"))
    assert load_dataset(name, "data").samples == (1128 if "mol" in name else 20)
    assert (files_in(folder), site.asked) == (before, [])


def test_a_download_stays_when_the_set_cannot_be_prepared(site, no_prompt, tmp_path, monkeypatch):
    monkeypatch.setitem(ogb_sets._PUBLISHED_GRAPHS, "ogbg-ppa", 20)
    given = files_in(write_set(tmp_path / "whole", "ogbg-ppa", 20))
    archive = zipped({f"ogbg_ppi_medium/{name}": content for name, content in given.items()})
    site.files["/ogb/data/graphproppred/ogbg_ppi_medium.zip"] = archive
    (tmp_path / "prepared").touch()  # stops even root, as permissions would not
    with pytest.raises(AttngraphError, match=r"cannot load ogbg-ppa .*prepared"):
        load_dataset("ogbg-ppa", tmp_path)
    (tmp_path / "prepared").unlink()
    (tmp_path / "prepared").symlink_to(tmp_path / "a disk that is gone")
    with pytest.raises(AttngraphError, match=r"cannot load ogbg-ppa .*cannot write .*prepared"):
        load_dataset("ogbg-ppa", tmp_path)
    (tmp_path / "prepared").unlink()
    assert (load_dataset("ogbg-ppa", tmp_path).samples, len(site.asked)) == (20, 1)
