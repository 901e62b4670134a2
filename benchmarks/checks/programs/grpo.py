"""Group-relative policy gradient on tokens sampled by generate, with a KL penalty to a reference."""

import copy

import torch
from transformers import GPT2Config, GPT2LMHeadModel

torch.manual_seed(0)
config = GPT2Config(
    vocab_size=24,
    n_positions=16,
    n_embd=32,
    n_layer=1,
    n_head=4,
    resid_pdrop=0.0,
    embd_pdrop=0.0,
    attn_pdrop=0.0,
    bos_token_id=1,
    eos_token_id=1,
    pad_token_id=0,
)
policy = GPT2LMHeadModel(config)
reference = copy.deepcopy(policy).eval().requires_grad_(False)
opt = torch.optim.AdamW(policy.parameters(), lr=1e-3)


def log_probs(model, ids, mask):
    logits = model(input_ids=ids, attention_mask=mask).logits[:, 3:-1]
    return logits.log_softmax(-1).gather(-1, ids[:, 4:, None]).squeeze(-1)


for _step in range(10):
    prompts = torch.randint(2, 24, (3, 4)).repeat_interleave(4, 0)
    policy.eval()
    ids = policy.generate(prompts, attention_mask=torch.ones_like(prompts), do_sample=True, max_new_tokens=6)
    policy.train()
    eos = (ids[:, 4:] == 1).long()
    live = (eos.cumsum(1) - eos == 0).long()
    mask = torch.cat([torch.ones_like(prompts), live], 1)
    reward = (((ids[:, 4:] % 2 == 0) * live).sum(1) / live.sum(1)).view(3, 4)
    advantage = ((reward - reward.mean(1, keepdim=True)) / (reward.std(1, keepdim=True) + 1e-4)).view(-1, 1)
    with torch.no_grad():
        ref_logp = log_probs(reference, ids, mask)
    logp = log_probs(policy, ids, mask)
    kl = (ref_logp - logp).exp() - (ref_logp - logp) - 1
    loss = ((-(logp - logp.detach()).exp() * advantage + 0.04 * kl) * live).sum() / live.sum()
    opt.zero_grad()
    loss.backward()
    opt.step()
policy.save_pretrained("policy")
