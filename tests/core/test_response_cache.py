from tests.support.core import Cache, ResponseCache


def kept(cache, keys, now=0):
    return [key for key in keys if cache.get(key, 60, now) is not None]


def test_the_least_recently_used_entry_goes_first():
    cache = ResponseCache(Cache.model_construct(max_entries=2))
    for key in "ab":
        cache.put(key, key, 1, 0)
    cache.get("a", 60, 0)
    cache.put("c", "c", 1, 0)
    assert kept(cache, "abc") == ["a", "c"]


def test_it_is_bounded_in_bytes_and_one_huge_response_does_not_empty_it():
    cache = ResponseCache(Cache.model_construct(max_size=25_000))
    for key, size in zip("abcd", (10_000, 10_000, 10_000, 30_000), strict=True):
        cache.put(key, key, size, 0)
    assert kept(cache, "abcd") == ["b", "c"] and cache.size <= 25_000


def test_an_entry_is_good_for_its_time_and_use_does_not_renew_it():
    cache = ResponseCache(Cache.model_construct())
    cache.put("a", "a", 1, 0)
    assert (kept(cache, "a", 60), kept(cache, "a", 61), cache.size) == (["a"], [], 0)
