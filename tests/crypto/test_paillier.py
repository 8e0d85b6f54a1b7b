import math

import gmpy2
import numpy as np
import pytest
from hypothesis import given
from hypothesis import strategies as st
from phe import EncryptedNumber, generate_paillier_keypair

from fedrock.crypto import paillier


@pytest.fixture(scope="module")
def key():
    return paillier.generate(2048)


def encrypt(key, values, sites=3, seed=b"seed"):
    packing = paillier.Packing(key.public_key.n, values.itemsize * 8, sites, len(values))
    return packing, b"".join(paillier.encrypt(packing, np.array_split(values, 3), seed, "test"))


def test_a_key_has_its_length_and_primes_that_suit_the_randomiser(key):
    assert key.public_key.n.bit_length() == 2048
    assert (key.p % 4, key.q % 4, math.gcd(key.p - 1, key.q - 1)) == (3, 3, 2)


def test_stock_phe_decrypts_our_ciphertext():
    public, private = generate_paillier_keypair(n_length=2048)
    _, ciphertext = encrypt(private, np.array([7, 0, 2**32 - 1], np.uint32))
    assert private.decrypt(EncryptedNumber(public, int.from_bytes(ciphertext))) == 7 + ((2**32 - 1) << 68)


def test_full_slots_do_not_carry_into_their_neighbours(key):
    values = np.full(200, 2**16 - 1, np.uint16)
    packing, ciphertext = encrypt(key, values, sites=4)
    (total,) = paillier.decrypt_sum(packing, key, [[ciphertext] * 4])
    np.testing.assert_array_equal(total[:200], values * np.uint16(4))


def test_equal_values_get_different_ciphertexts_and_only_the_seed_repeats_them(key):
    values = np.zeros(60 * 70, np.uint32)  # Enough for every core to take part.
    packing, ciphertext = encrypt(key, values)
    assert len({ciphertext[at : at + 512] for at in range(0, len(ciphertext), 512)}) == packing.count == 70
    assert encrypt(key, values)[1] == ciphertext
    assert encrypt(key, values[:60], seed=b"other")[1] != ciphertext[:512] == encrypt(key, values[:60])[1]


@given(st.binary(min_size=32, max_size=32), st.sampled_from([1, 30, 1000, 10**6]))
def test_the_comb_gives_the_plain_powers(exponents, count):
    modulus, base = gmpy2.next_prime(2**200), gmpy2.mpz(3)
    expected = [pow(base, int.from_bytes(exponents[at : at + 16], "little"), modulus) for at in (0, 16)]
    assert list(paillier.FixedBase(base, modulus, 16, count).of(exponents)) == expected
