"""What an earlier release stored still opens, whole. A new version adds a fixture; none is ever changed."""

from pathlib import Path
from zlib import crc32

import msgspec
import pytest

import proxy.app  # noqa: F401 (it imports every format)
from proxy.ahead.saved_files import Content, SavedFile, SavedFilesRecord
from proxy.ahead.sent_prefixes import SentRecord
from proxy.cache.completions import Completion
from proxy.cache.marks import Joined, Mark
from proxy.cache.purges import PurgeLog
from proxy.engines.routing import Route
from proxy.model.outcome import Usage
from proxy.prompt.parts import Scope
from proxy.prompt.template import LateSystem, TemplateShape, ToolsAt
from proxy.rewrite.hashed import StoredLayouts
from proxy.rewrite.records import HashedLayoutEntry, LayoutEntry
from proxy.rewrite.text.outline import Outline
from proxy.server.status.ledger import Line, Totals
from proxy.store.base import Purge
from proxy.store.records import Record, RecordDecoder
from proxy.telemetry.metrics import Metrics
from proxy.tenants.ownership import Owner
from proxy.traits.results import TemplateRecord
from tests.rewrite.test_records import TEXT

FIXTURES = Path(__file__).parent.parent / "fixtures" / "records"
ANSWER = b'{"choices":[{"index":0,"message":{"role":"assistant","content":"Paris."},"finish_reason":"stop"}]}'

RECORDS = {
    "completion-v1": Completion(
        1798200000.5, 1798203600.5, ANSWER, crc32(ANSWER), Usage(24, None, 2), [("vary", "Origin")]
    ),
    "joined-v1": Joined(1798200000.5),
    "mark-v1": Mark("0f1e"),
    "purges-v1": PurgeLog({"0f": Purge("a1", None), "1e": Purge(None, "smol")}),
    "response-v1": Owner("a1", "http://gpu-1:8000"),
    "route-v1": Route("http://gpu-1:8000"),
    "sent-v1": SentRecord("<__media_0f__>", [3, 5]),
    "saved-files-v1": SavedFilesRecord(
        {
            "warmfront-0f.bin": SavedFile(
                "m",
                9000,
                Content(Scope("a1", "m"), "1e", {7: -0.5}, 80, (3, 5), 20, False, 0.25, None, "2d", 1798200000.5),
            )
        }
    ),
    "savings-v1": Totals(1798200000.5, {"requests": 9, "cache_seconds": 1.5}, [Line("a1", "smol", "0f", 7, 900, 2.5)]),
    "template-v1": TemplateRecord(TemplateShape(ToolsAt.LAST_USER, LateSystem.GATHERED, True)),
    "tenant-v1": Mark(),
}


@pytest.mark.parametrize(("name", "record"), RECORDS.items())
def test_a_stored_record_opens(name, record):
    assert RecordDecoder(type(record), Metrics()).open((FIXTURES / f"{name}.msgpack").read_bytes()) == record


def formats(base=Record):
    return [format for own in base.__subclasses__() for format in (own, *formats(own))]


@pytest.mark.parametrize("format", formats())
def test_every_format_has_a_version_and_a_fixture(format):
    stored = [path.read_bytes() for path in FIXTURES.iterdir() if path.suffix in (".msgpack", ".bin")]
    own = [data for data in stored if not set(msgspec.msgpack.decode(data)).isdisjoint(format.__struct_encode_fields__)]
    assert type(format.__struct_config__.tag) is int
    assert any(RecordDecoder(format, Metrics()).open(data) is not None for data in own)


def test_a_record_of_a_later_version_reads_as_absent():
    later = (FIXTURES / "route-v1.msgpack").read_bytes().replace(b"\xa1v\x01", b"\xa1v\x63")
    assert RecordDecoder(Route, Metrics()).open(later) is None


def test_the_digests_of_a_stored_layout_are_found_in_its_text():
    plain, hashed = (
        RecordDecoder(format, Metrics()).open((FIXTURES / f"layout-entry-v{version}.bin").read_bytes())
        for format, version in ((LayoutEntry, 4), (HashedLayoutEntry, 5))
    )
    stored = StoredLayouts()
    stored.add("shop", hashed)
    [(_, found)] = stored.completed_by(Outline(TEXT))
    assert (found.layout.fixed, found.layout.parts.keys()) == (plain.layout.fixed, plain.layout.parts.keys())
