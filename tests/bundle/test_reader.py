"""The reader, the signature and the parsers under them, on mutated and hostile bytes."""

import contextlib
import hashlib
import json
import subprocess

import numpy as np
import pytest
import safetensors.numpy
from cryptography.hazmat.primitives.serialization import load_ssh_private_key
from hypothesis import given, settings
from hypothesis import strategies as st

from fedrock.bundle import arrays, layout, reader, signature, writer
from fedrock.crypto.keys import Keys
from fedrock.errors import DataError
from fedrock.federation import messages

KEYS = Keys.generate()
JSON = st.recursive(
    st.none() | st.booleans() | st.integers() | st.floats() | st.text(max_size=4),
    lambda inner: st.lists(inner, max_size=3) | st.dictionaries(st.text(max_size=4), inner, max_size=3),
    max_leaves=6,
)


@pytest.fixture(scope="module")
def path(tmp_path_factory):
    return tmp_path_factory.mktemp("bundle") / "bundle.safetensors"


def write(path, metadata=None):
    writer.write(
        path, metadata or {"kind": "test"}, [writer.Stream("data", 5, [b"he", b"llo"])], KEYS.signing
    )
    return path.read_bytes()


def signed(header, data=b"hello"):
    content = len(header).to_bytes(8, "little") + header + data
    return content + signature.sign(hashlib.sha256(content).digest(), KEYS.signing)


def test_a_bundle_reads_back_with_the_hash_that_sha256sum_gives(path):
    content, bundle = write(path), reader.read(path)
    assert (bundle.read("data"), bundle.signer) == (b"hello", KEYS.public.signing)
    assert bundle.digest == hashlib.sha256(content).hexdigest()


def test_a_flipped_bit_or_a_cut_anywhere_is_refused(path):
    content = write(path)
    for at in range(len(content)):
        for spoilt in (content[:at], content[:at] + bytes([content[at] ^ 1 << at % 8]) + content[at + 1 :]):
            path.write_bytes(spoilt)
            with pytest.raises(DataError, match=r"bundle\.safetensors"):
                reader.read(path)


@pytest.mark.parametrize(
    ("old", "new"),
    [
        (b'"kind":"test"', b'"kind":"secret","kind":"test"'),
        (b'"kind":"test"', b'"kind": "test"'),
        (b'"kind":"test"', b'"kind":"\\u0074est"'),
        (b'"shape":[5]', b'"shape":[5],"note":"secret"'),
        (b'"shape":[5]', b'"shape":[1,5]'),
        (b"]}}", b"]}} "),
    ],
)
def test_a_signed_header_has_no_room_to_hide_data(path, old, new):
    header = write(path)[8:-517]
    path.write_bytes(signed(header))
    reader.read(path)
    path.write_bytes(signed(header.replace(old, new)))
    with pytest.raises(DataError):
        reader.read(path)


def test_a_later_format_and_too_many_tensors_are_named(path):
    path.write_bytes(signed(write(path)[8:-517].replace(b'"version":"1"', b'"version":"2"')))
    with pytest.raises(DataError, match="Upgrade"):
        reader.read(path)
    writer.write(path, {}, [writer.Stream(str(number), 0, []) for number in range(64)], KEYS.signing)
    with pytest.raises(DataError, match="limit of 64"):
        reader.read(path)


def test_a_file_that_changes_after_it_was_verified_is_not_used(path):
    content, bundle = write(path), reader.read(path)
    path.write_bytes(content.replace(b"hello", b"other") + b"!")
    with pytest.raises(reader.Incomplete, match="changed"):
        bundle.read("data")


def test_our_signature_is_the_one_that_ssh_keygen_makes(tmp_path):
    subprocess.run(
        ["ssh-keygen", "-q", "-t", "ed25519", "-N", "", "-C", "", "-f", tmp_path / "key"], check=True
    )
    command = ["ssh-keygen", "-Y", "sign", "-n", "fedrock", "-O", "hashalg=sha256", "-f", tmp_path / "key"]
    theirs = subprocess.run(command, input=b"content", capture_output=True, check=True).stdout.ljust(
        512, b"\n"
    )
    digest, key = (
        hashlib.sha256(b"content").digest(),
        load_ssh_private_key((tmp_path / "key").read_bytes(), None),
    )
    assert signature.sign(digest, key) == theirs
    assert (
        signature.ssh_public_key(signature.signer_of(digest, theirs))
        == (tmp_path / "key.pub").read_text().strip()
    )


@settings(max_examples=200)
@given(st.integers(0, 511), st.integers(0, 20), st.binary(min_size=1, max_size=20))
def test_no_other_armour_passes_for_a_signature(at, removed, inserted):
    good = signature.sign(bytes(32), KEYS.signing)
    other = good[:at] + inserted + good[at + removed :]
    assert (signature.signer_of(bytes(32), other) is None) == (other != good)


@settings(max_examples=200)
@given(st.sampled_from(["dtype", "shape", "data_offsets", "__metadata__", "data"]), JSON)
def test_any_header_is_read_or_refused_clearly(path, key, value):
    header = json.loads(write(path)[8:-517])
    (header if key in header else header["data"])[key] = value
    path.write_bytes(signed(json.dumps(header, separators=(",", ":")).encode()))
    with contextlib.suppress(DataError):
        assert reader.read(path).read("data") == b"hello"


@settings(max_examples=200)
@given(st.sampled_from(["kind", "sender", "keys", "other"]), JSON | st.text())
def test_any_signed_message_is_read_or_refused_clearly(path, key, value):
    metadata = messages.Enrolment(sender="north", keys=KEYS.public).metadata()
    write(path, {**metadata, key: value if isinstance(value, str) else json.dumps(value)})
    with contextlib.suppress(DataError):
        assert messages.read(path, messages.Enrolment).message.keys == KEYS.public


def test_a_state_keeps_its_types_and_is_a_safetensors_file():
    state = {name: np.arange(6).reshape(2, 3).astype(code).T for name, code in layout.DTYPES.items()}
    state |= {"scalar": np.array(2.5), "empty": np.zeros((0, 4)), "é/[1]": np.float32(1)}
    content = b"".join(arrays.pack(state))
    chunks = (content[at : at + 7] for at in range(0, len(content), 7))
    for found in (arrays.unpack(chunks, len(content)), safetensors.numpy.load(content)):
        assert found.keys() == state.keys()
        for name, array in state.items():
            np.testing.assert_array_equal(found[name], array, strict=True)


def test_a_state_that_declares_more_than_it_holds_allocates_nothing():
    with pytest.raises(ValueError, match="more than it holds"):
        arrays.unpack(iter([layout.encode({}, [layout.Tensor("w", (2**45,), "F64")])]), 1000)
