"""Choices that depend on the hardware and the network, which are stood in for."""

import socket
from concurrent.futures import ThreadPoolExecutor
from types import SimpleNamespace

import psutil
import pytest
import torch
import torch.distributed as dist

from framework import UserError
from framework.config.yaml_io import read_yaml_mapping
from framework.layers.recurrent import exempt_recurrent_layers
from framework.train import distributed, rendezvous
from framework.train.batch_size import default_batch_seconds
from framework.train.engine import training_dtype
from framework.train.options import TrainOptions
from framework.utils.devices import choose_device
from helpers import TINY, data_flags, on_ranks, read_log, run, train

CPU, GPU = torch.device("cpu"), torch.device("cuda", 0)
HOUR = 3600


@pytest.mark.parametrize(
    ("device", "gibibytes", "hours", "longest", "expected"),
    [
        (CPU, [0], 1000, 90, 60),
        (CPU, [0] * 4, 1000, 15, 240),
        (GPU, [8], 1000, 15, 60),
        (GPU, [80], 1000, 15, 320),
        (GPU, [80, 24], 1000, 15, 192),
        (GPU, [80] * 8, 1000, 15, 2560),
        (GPU, [80] * 8, 10, 15, 360),  # a hundred batches in an epoch
        (GPU, [80] * 8, 0.1, 15.625, 125),  # a crop for each rank
    ],
)
def test_the_default_batch_suits_the_devices_and_the_corpus(monkeypatch, device, gibibytes, hours, longest, expected):
    memory = SimpleNamespace(total_memory=0.995 * gibibytes[0] * 2**30)
    monkeypatch.setattr(torch.cuda, "get_device_properties", lambda device: memory)
    world = distributed.World(device, size=len(gibibytes))
    world.gather = lambda own: [own, *(max(60, 4 * size) for size in gibibytes[1:])]
    assert default_batch_seconds(SimpleNamespace(seconds=hours * HOUR, longest=longest), world) == expected


def test_a_resume_on_other_ranks_keeps_the_default_batch(tones, tmp_path, monkeypatch):
    for module in ("batch_size", "data"):
        monkeypatch.setattr(f"framework.train.{module}.DEFAULT_BATCH_SECONDS", 4.0)
    monkeypatch.setattr("framework.train.batch_size._FEWEST_BATCHES_IN_AN_EPOCH", 2)
    flags = [word for word in TINY if word not in ("--batch_size", "4")]
    words = ["train", "asr", *data_flags(tones, tmp_path), *flags]
    on_ranks(2, lambda: run(*words, "--max_epoch", 1).check())
    assert read_yaml_mapping(tmp_path / "config.yaml")["batch_seconds"] == 8
    run(*words, "--max_epoch", 2, "--batch_seconds", "none").check()
    first, second = (record["step"] for record in read_log(tmp_path, "valid"))
    assert second == 2 * first

    # Version 0.2.0 recorded nothing, and had one default for any number of ranks.
    old, config = tmp_path / "old", tmp_path / "old/config.yaml"
    run(*words, "--output_dir", old, "--max_steps", 1).check()
    config.write_text(config.read_text().replace("batch_seconds: 4.0", "batch_seconds: null"))
    on_ranks(2, lambda: run(*words, "--output_dir", old, "--max_steps", 1).check())
    assert read_yaml_mapping(config)["batch_seconds"] is None


def test_idle_ranks_are_told_of(tones, tmp_path):
    def work():
        err = train(tones, tmp_path, "--batch_size", 1, "--max_steps", 1).check().err
        assert not err or ("40 of an epoch's 40 batches" in err and "idle 50%" in err and "raise it to 2" in err), err
        if err:
            (tmp_path / "told").touch()

    on_ranks(2, work)
    assert (tmp_path / "told").exists()


def test_a_gpu_without_bf16_trains_in_fp16_unless_it_is_sharded(monkeypatch):
    monkeypatch.setattr(torch.cuda, "is_bf16_supported", lambda including_emulation: False)
    assert training_dtype(TrainOptions(), GPU) is torch.float16
    assert training_dtype(TrainOptions(parallel="fsdp"), GPU) is training_dtype(TrainOptions(), CPU) is torch.float32


@pytest.mark.parametrize("kind", [torch.nn.LSTM, torch.nn.GRU])
def test_recurrent_layers_are_kept_out_of_autocast_on_a_cpu_without_bf16(kind, monkeypatch):
    monkeypatch.setattr(torch.cpu, "_is_avx512_bf16_supported", lambda: False)
    rnn, x = kind(4, 4), torch.randn(5, 2, 4).bfloat16()
    _, state = rnn(x.float())
    expected, _ = rnn(x.float(), state)
    exempt_recurrent_layers(rnn, torch.bfloat16, CPU)
    with torch.autocast("cpu", torch.bfloat16):
        assert torch.equal(rnn(x, state)[0], expected)


def test_a_gpu_that_cannot_be_used_is_not_passed_over_in_silence(monkeypatch, caplog):
    def start_cuda():
        raise RuntimeError("The NVIDIA driver on your system is too old (found version 11040). Please update it.")

    monkeypatch.setattr(torch.version, "cuda", "13.0")
    monkeypatch.setattr(torch.cuda, "is_available", lambda: False)
    monkeypatch.setattr(torch.cuda, "init", start_cuda)
    monkeypatch.setattr(torch.cuda, "device_count", lambda: 0)
    assert choose_device("auto") == CPU and not caplog.text
    monkeypatch.setattr(torch.cuda, "device_count", lambda: 1)
    assert choose_device("cpu") == CPU and not caplog.text
    assert choose_device("auto") == choose_device("auto") == CPU and caplog.text.count("too old") == 1
    with pytest.raises(UserError, match="too old.*Update the driver"):
        choose_device("cuda")

    monkeypatch.setattr(torch.version, "cuda", None)
    monkeypatch.setattr("glob.glob", lambda pattern: ["/dev/nvidia0"])
    monkeypatch.delenv("CUDA_VISIBLE_DEVICES", raising=False)
    assert choose_device("auto") == CPU and "built without CUDA" in caplog.text


@pytest.mark.parametrize("is_shared", [False, True])
def test_a_rank_that_fails_alone_does_not_wait_for_nccl(monkeypatch, is_shared):
    destroyed = []
    monkeypatch.setenv("WORLD_SIZE", "2")
    monkeypatch.setattr(distributed, "choose_device", lambda name: GPU)
    monkeypatch.setattr(distributed, "fresh_store", lambda *_: None)
    monkeypatch.setattr(distributed, "gloo_environment", lambda *_: {})
    monkeypatch.setattr(torch.cuda, "set_device", lambda device: None)
    monkeypatch.setattr(distributed, "launchers_store", lambda: (None, 1, 2))
    monkeypatch.setattr(dist, "init_process_group", lambda *_, **__: None)
    monkeypatch.setattr(dist, "new_group", lambda backend, **_: backend)
    monkeypatch.setattr(dist, "destroy_process_group", lambda group="nccl": destroyed.append(group))
    with pytest.raises(UserError), distributed.join_world("cuda") as world:
        if is_shared:
            world.stop_together(UserError())
        raise UserError
    assert destroyed == (["nccl"] if is_shared else ["gloo", "gloo"])


def test_each_start_meets_in_a_part_of_the_store_that_is_new():
    store = dist.HashStore()
    store.add("speechtask/tickets", 1)  # of a rank that died while it waited
    for _ in range(2):
        with ThreadPoolExecutor(3) as pool:
            stores = list(pool.map(lambda rank: rendezvous.fresh_store(store, rank, 3), [2, 0, 1]))
        assert [own.add("count", 1) for own in stores] == [1, 2, 3]


@pytest.mark.parametrize(
    ("routes", "other_node", "expected"),
    [
        ({"master": "192.0.2.2"}, "", {"GLOO_SOCKET_IFNAME": "eth1"}),
        ({"192.0.2.1": "192.0.2.2"}, "192.0.2.1", {"GLOO_SOCKET_IFNAME": "eth1"}),  # this is the master
        ({}, "", {}),  # one node
        ({"master": "192.0.2.2", socket.gethostname(): "192.0.2.2"}, "192.0.2.1", {}),
    ],
)
def test_gloo_gets_an_interface_where_the_host_name_is_loopback(monkeypatch, routes, other_node, expected):
    assert rendezvous._address_towards("127.0.0.1") is None
    interfaces = {"lo": "127.0.0.1", "eth0": "198.51.100.2", "eth1": "192.0.2.2"}
    interfaces = {name: [SimpleNamespace(address=address)] for name, address in interfaces.items()}
    monkeypatch.setattr(psutil, "net_if_addrs", lambda: interfaces)
    monkeypatch.setattr(rendezvous, "_address_towards", routes.get)
    monkeypatch.setenv("MASTER_ADDR", "master")
    monkeypatch.delenv("GLOO_SOCKET_IFNAME", raising=False)
    store = dist.HashStore()
    store.set("address/1", other_node)
    assert rendezvous.gloo_environment(store, 0, 2) == expected
