"""Turn a writer's next words into whole reports."""

import torch
from torch import Tensor

from vitrail.language.words import END, PAD, START
from vitrail.networks.writer import Context, Writer


def _allowed(chances: Tensor, ended: Tensor) -> Tensor:
    """A report that has ended goes on with padding, at no cost, and no other may."""
    chances[:, : START + 1] = -torch.inf
    chances[ended] = -torch.inf
    chances[ended, PAD] = 0
    return chances


@torch.no_grad()
def beam_search(writer: Writer, context: Context, cached: bool = True) -> Tensor:
    """Each case's report with the best mean log probability: (cases, words), without START."""
    first, beam = context.sources[0][0].keys, writer.design.beam
    cases, cache = len(first), writer.new_cache() if cached else None
    words = torch.full((cases * beam, 1), START, device=first.device)
    totals = torch.full((cases, beam), -torch.inf, device=first.device)
    totals[:, 0] = 0
    ended, starts = words[:, 0] == END, beam * torch.arange(cases, device=first.device)[:, None]
    for _ in range(writer.design.length):
        chances = _allowed(writer.next_word(words, context, cache), ended)
        totals, best = (totals.view(-1, 1) + chances).view(cases, -1).topk(beam)
        origins, new = (
            (starts + best // chances.shape[1]).ravel(),
            (best % chances.shape[1]).ravel(),
        )
        words, ended = torch.cat([words[origins], new[:, None]], 1), ended[origins] | (new == END)
        if (ended | totals.ravel().isinf()).all():
            break
        for own in cache or ():
            own[:] = [part.index_select(0, origins) for part in own]
    # The total alone would favour short reports, which leave findings out.
    means = totals / (words[:, 1:] != PAD).sum(dim=1).view(cases, beam)
    return words[starts[:, 0] + (means - 1e3 * ~ended.view(cases, beam)).argmax(dim=1), 1:]


@torch.no_grad()
def greedy_and_drawn(writer: Writer, context: Context, drawn: int) -> Tensor:
    """For each case, its likeliest words and then `drawn` reports by chance, each with START."""
    first, cache = context.sources[0][0].keys, writer.new_cache()
    words = torch.full((len(first) * (1 + drawn), 1), START, device=first.device)
    ended, greedy = (
        words[:, 0] == END,
        torch.arange(len(words), device=first.device) % (1 + drawn) == 0,
    )
    while not ended.all() and words.shape[1] <= writer.design.length:
        chances = _allowed(writer.next_word(words, context, cache), ended)
        new = torch.where(greedy, chances.argmax(dim=1), chances.exp().multinomial(1)[:, 0])
        words, ended = torch.cat([words, new[:, None]], dim=1), ended | (new == END)
    return words.view(len(first), 1 + drawn, -1)
