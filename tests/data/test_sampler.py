import itertools
from collections import Counter

from hypothesis import given
from hypothesis import strategies as st

from scaling.data.buckets import GRID_SAMPLES, bucket_lengths
from scaling.data.sampler import BucketSampler, OnePass
from scaling.rank.balance import MAX_DELAY, balanced

lengths = st.lists(st.integers(8000, 300_000), min_size=1, max_size=40)


def take(sampler, count):
    return list(itertools.islice(sampler, count))


def padded_total(clips, buckets):
    return sum(min(bucket for bucket in buckets if bucket >= clip) for clip in clips)


@given(lengths, st.integers(1, 6), st.integers(1, 3), st.integers(1, 5), st.integers(0, 99), st.integers(0, 4))
def test_ranks_share_one_ranks_global_batch_and_its_bucket(clips, micro, accumulation, world, seed, warmup):
    buckets, steps = bucket_lengths(clips, 8), 12
    whole = take(BucketSampler(clips, buckets, micro * accumulation * world, seed=seed, warmup=warmup), steps)
    ranks = [
        take(BucketSampler(clips, buckets, micro, accumulation, rank, world, seed, warmup), steps * accumulation)
        for rank in range(world)
    ]
    for step, expected in enumerate(whole):
        draws = [draw for rank in ranks for draw in rank[step * accumulation : (step + 1) * accumulation]]
        assert [clip for draw in draws for clip in draw.clips] == expected.clips
        assert {(draw.padded_samples, len(draw.clips)) for draw in draws} == {(expected.padded_samples, micro)}
        assert all(clips[clip] <= expected.padded_samples for clip in expected.clips)


@given(lengths, st.integers(2, 16))
def test_every_count_is_timed_on_the_same_shapes(clips, world):
    buckets = bucket_lengths(clips, 8)
    one, many = (take(BucketSampler(clips, buckets, 2, world_size=size), 20) for size in (1, world))
    assert [draw.padded_samples for draw in one] == [draw.padded_samples for draw in many]


@given(lengths)
def test_warm_up_sees_every_shape(clips):
    buckets = bucket_lengths(clips, 8)
    draws = take(BucketSampler(clips, buckets, 1, warmup=len(buckets)), len(buckets))
    assert [draw.padded_samples for draw in draws] == buckets[::-1]


def test_a_global_batch_larger_than_the_subset_repeats_clips_evenly():
    draws = [next(iter(BucketSampler([100] * 642, [100], 64, rank=rank, world_size=16))) for rank in range(16)]
    uses = Counter(clip for draw in draws for clip in draw.clips)
    assert (len(uses), uses.total(), max(uses.values())) == (642, 1024, 2)


def test_the_seed_alone_decides_the_order():
    first, again, other = (take(BucketSampler([100] * 50, [100], 5, seed=seed), 4) for seed in (1, 1, 2))
    assert first == again != other


def test_a_short_window_has_the_subsets_mix_of_durations():
    draws = take(BucketSampler([100] * 80 + [200] * 20, [100, 200], 1), 50)
    assert abs(sum(draw.padded_samples == 200 for draw in draws) - 10) <= 1


@given(st.lists(st.integers(8000, 300_000), min_size=1, max_size=7), st.integers(1, 4))
def test_no_other_buckets_pad_less(clips, most):
    buckets = bucket_lengths(clips, most)
    ends = sorted({-(-clip // GRID_SAMPLES) * GRID_SAMPLES for clip in clips})
    rivals = [[*others, ends[-1]] for others in itertools.combinations(ends[:-1], len(buckets) - 1)]
    assert len(buckets) <= most
    assert padded_total(clips, buckets) == min(padded_total(clips, rival) for rival in rivals)


def test_the_default_range_is_one_bucket_and_a_wider_one_is_cut():
    assert bucket_lengths([96_000, 100_000, 112_000], 8) == [112_000]
    assert len(bucket_lengths(range(32_000, 96_001, 500), 8)) == 4


@given(st.lists(st.integers(1, 30), min_size=1, max_size=60), st.integers(1, 4), st.integers(1, 3), st.integers(1, 4))
def test_one_pass_has_every_clip_and_the_same_steps_on_every_rank(lengths, micro_batch, accumulation, world_size):
    passes = [
        OnePass(BucketSampler(lengths, [10, 20, 30], micro_batch, accumulation, rank, world_size))
        for rank in range(world_size)
    ]
    draws = [list(one) for one in passes]
    assert {len(own) for own in draws} == {len(passes[0])}
    assert len({tuple(draw.padded_samples for draw in own) for own in draws}) == 1
    clips = [clip for own in draws for draw in own for clip in draw.clips]
    assert set(clips) == set(range(len(lengths)))
    assert len(clips) - len(lengths) < 3 * micro_batch * accumulation * world_size  # less than a step for each bucket


@given(st.integers(8, 60), st.integers(10, 80))
def test_a_window_is_placed_where_its_batches_are_as_long_as_the_datas(start, wanted):
    sampler = BucketSampler(list(range(21, 101)), list(range(30, 101, 10)), micro_batch=1, warmup=8)
    delay, steps = balanced(sampler.imbalance, start, 0, wanted, MAX_DELAY, free=True)
    timed = itertools.islice(sampler, start + delay, start + delay + steps)
    assert abs(sum(draw.padded_samples for draw in timed) / steps / 65 - 1) < 0.01
    assert 0.75 * wanted <= steps <= wanted + 4
