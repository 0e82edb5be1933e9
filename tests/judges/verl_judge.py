"""Give verl the arguments of printed commands.

    python verl_judge.py FOLDER

SFT runs verl's trainer and its FSDP engine, on a CPU platform that is registered here. RL needs an
inference server, so it runs verl's datasets, loaders, prompt builder and reward manager.
"""

# ruff: noqa: E402

import asyncio
import importlib
import os
import sys
from pathlib import Path
from types import SimpleNamespace
from unittest.mock import MagicMock

import watching
from stand_ins import stand_in_for
from tiny_llama import samples_in, tiny_llama

sys.modules["trl"] = None  # verl imports a class that newer releases lack, if TRL is there
sys.modules["kernels"] = None  # this release of transformers fails on the torch environment's
stand_in_for("ray", "cachetools", "zmq", "fastapi", "uvicorn", "aiohttp")
os.environ |= {"VERL_ENGINE_DEVICE": "cuda", "TORCH_COMPILE_DISABLE": "1"}
os.environ |= {
    "RANK": "0",
    "LOCAL_RANK": "0",
    "WORLD_SIZE": "1",
    "MASTER_ADDR": "127.0.0.1",
    "MASTER_PORT": "0",
}

import hydra
import numpy as np
import torch
import verl
from omegaconf import OmegaConf
from verl.plugin.platform import platform_cuda, platform_manager


class Cpu(platform_cuda.PlatformCUDA):
    device_name = "cpu"
    device_module = MagicMock(get_device_name=lambda: "CPU", mem_get_info=lambda: (0, 0), is_available=bool)
    device_module.memory_allocated = device_module.max_memory_allocated = int
    device_module.memory_reserved = device_module.max_memory_reserved = int

    def current_device(self):
        return "cpu"

    def communication_backend_name(self):
        return "gloo"


platform_manager.set_platform(Cpu())
importlib.import_module("verl.utils.transferqueue_utils")  # it has a stand-in of its own, which it needs
stand_in_for("transfer_queue")

ON_A_CPU = [
    "engine.strategy=fsdp2",
    "+engine.mixed_precision={param_dtype:fp32}",
    "+model.override_config.attn_implementation=sdpa",
    "trainer.device=cpu",
    "trainer.logger=[console]",
    "trainer.resume_mode=disable",
    "trainer.total_epochs=1",
    "data.num_workers=0",
    "data.train_batch_size=16",
    "optim.lr=1e-7",  # so that the first weights stay a fair reference
]


def config_of(name, arguments):
    with hydra.initialize_config_dir(str(Path(verl.__file__).parent / "trainer/config"), version_base=None):
        return hydra.compose(name, arguments)


def sft(arguments):
    from verl.trainer.sft_trainer import SFTTrainer

    trainer = SFTTrainer(config_of("sft_trainer_engine", arguments + ON_A_CPU))
    trainer.ckpt_handler.save_checkpoint = lambda step: None
    seen, calls = {"train": [], "validation": [], "losses": []}, []
    model, loss_of = trainer.engine.module, trainer.loss_fn
    model.register_forward_hook(lambda _, __, *call: calls.append(call), with_kwargs=True)

    def watched_loss(model_output, data, dp_group):
        """A token's label is read from whether verl's loss depends on the token."""
        scores = torch.zeros(len(model_output["log_probs"].values()), requires_grad=True)
        with torch.enable_grad():
            loss_of(model_output={"log_probs": SimpleNamespace(values=lambda: scores)}, data=data)[
                0
            ].backward()
        inputs, output = calls.pop()
        labels = torch.where(scores.grad.roll(1) != 0, data["input_ids"].values(), -100)
        if inputs["attention_mask"] is None:
            labels = labels[None]
        else:
            rows = labels.split(data["input_ids"].offsets().diff().tolist())
            labels = torch.nn.utils.rnn.pad_sequence(rows, batch_first=True, padding_value=-100)
        split = "train" if model.training else "validation"
        seen[split] += samples_in(inputs, labels, output.logits, REFERENCE)
        loss = loss_of(model_output=model_output, data=data, dp_group=dp_group)
        seen["losses"].append(loss[0].item())
        return loss

    trainer.training_client.set_loss_fn(watched_loss)
    trainer.fit()
    weights = model.lm_head.weight.full_tensor()
    return seen | {"learned": not torch.equal(weights, REFERENCE.lm_head.weight)} | image_model(trainer)


def image_model(trainer):
    """The positions for Qwen's image models, as verl's own check of them returns them."""
    from verl.models.transformers.qwen2_vl import process_position_ids
    from verl.trainer.sft_trainer import create_sft_dataset

    processor = SimpleNamespace(image_processor=type("Qwen2VLImageProcessor", (), {})())
    rows = create_sft_dataset(trainer.config.data.train_files, trainer.config.data, None, processor)
    positions = trainer.collate_fn([rows[0], rows[1]])["position_ids"].values().unsqueeze(1)
    return {"image_positions": process_position_ids(positions)[:, 0].tolist()}


async def rl(arguments):
    from verl.experimental.agent_loop.agent_loop import DictConfigWrap
    from verl.experimental.agent_loop.single_turn_agent_loop import SingleTurnAgentLoop
    from verl.trainer.ppo.reward import load_reward_manager
    from verl.trainer.ppo.v1.trainer_base import PPOTrainer
    from verl.utils import tensordict_utils
    from verl.utils.config import omega_conf_to_dataclass
    from verl.workers.rollout.replica import TokenOutput

    config = config_of(
        "ppo_trainer", [*arguments, "data.train_batch_size=1", "data.dataloader_num_workers=0"]
    )
    OmegaConf.resolve(config)
    tokenizer = omega_conf_to_dataclass(config.actor_rollout_ref.model).tokenizer
    trainer = MagicMock(config=config, tokenizer=tokenizer, processor=None, parameter_sync_step=1)
    trainer.trainer_mode = "sync"
    PPOTrainer._init_dataloader(trainer)

    async def generate(**_):
        return TokenOutput(token_ids=tokenizer.encode("4"))

    server = SimpleNamespace(generate=generate)
    agent = SingleTurnAgentLoop(
        DictConfigWrap(config),
        server,
        tokenizer,
        None,
        type(trainer.train_dataset),
        DictConfigWrap(config.data),
    )
    rewards = load_reward_manager(config, tokenizer)
    seen = {"train": [], "validation": [], "validates": config.trainer.val_before_train}
    for split, loader in ("train", trainer.train_dataloader), ("validation", trainer.val_dataloader):
        for batch in loader:
            tensordict_utils.get_tensordict(dict(batch))  # as the trainer does, before it hands a batch on
            for n in range(len(batch["raw_prompt"])):
                reply = await agent.run({}, raw_prompt=batch["raw_prompt"][n])
                tensors = {"responses": torch.tensor([reply.response_ids])}
                tensors["attention_mask"] = torch.ones_like(tensors["responses"])
                fields = {key: each[n : n + 1] for key, each in batch.items() if isinstance(each, np.ndarray)}
                reward = await rewards.run_single(verl.DataProto.from_dict(tensors, fields))
                prompt = {"messages": batch["raw_prompt"][n], "prompt": tokenizer.decode(reply.prompt_ids)}
                seen[split].append(reward["reward_extra_info"] | prompt)
    return seen


def run_case(_, command):
    at = command.index("-m")
    module, arguments = command[at + 1], command[at + 2 :]
    assert importlib.util.find_spec(module)
    return sft(arguments) if module == "verl.trainer.sft_trainer" else asyncio.run(rl(arguments))


torch.distributed.init_process_group("gloo", store=torch.distributed.HashStore(), rank=0, world_size=1)
REFERENCE = tiny_llama(Path(sys.argv[1], "model"))
watching.judge_each(run_case)
