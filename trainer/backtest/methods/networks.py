"""Other networks: ours stripped bare, and a bidirectional one that could not step in the worker."""

from dataclasses import replace

import msgspec
import numpy as np
import torch
from torch import Tensor, nn

from churn_core.arrays import Floats, Ints
from churn_core.events.span import start_of
from churn_core.model.card import Architecture, Card, Cell
from churn_core.model.network import BIN_EDGES
from churn_core.model.scoring import BIN_WIDTHS, Model
from churn_core.model.snapshot import Snapshot
from churn_core.times import DAY
from trainer.backtest.exam import Exam
from trainer.fitting.descent import survival_loss
from trainer.fitting.examples import Examples
from trainer.fitting.fit import fit
from trainer.fitting.vocabulary import vocabulary_of

WINDOW = 24
STEPS, BATCH, UNITS = 300, 256, 24


def bare_recurrent(cell: Cell, exam: Exam) -> Floats:
    bare = msgspec.structs.replace(exam.recipe.architecture, cell=cell, attention=False, running_features=False)
    model = fit(exam.log, exam.cutoff, replace(exam.recipe, architecture=bare)).model
    return Snapshot.of(model, exam.windows).risk(exam.cutoff, exam.customers)


class _BiLstmCnn(nn.Module):
    def __init__(self, types: int) -> None:
        super().__init__()
        self.embedding = nn.Embedding(types, 4)
        self.lstm = nn.LSTM(4 + 5, UNITS, bidirectional=True, batch_first=True)
        self.convolution = nn.Conv1d(2 * UNITS, UNITS, 3, padding=1)
        self.score = nn.Sequential(nn.Linear(UNITS, 16), nn.Tanh(), nn.Linear(16, 1))
        self.head = nn.Sequential(nn.Linear(2 * UNITS, 64), nn.ReLU(), nn.Linear(64, len(BIN_EDGES) - 1))

    def forward(self, types: Tensor, numbers: Tensor, present: Tensor) -> Tensor:
        inputs = torch.cat([self.embedding(types), numbers, present], 2) * present  # [n, window, inputs]
        local = self.convolution(self.lstm(inputs)[0].transpose(1, 2)).relu().transpose(1, 2)  # [n, window, units]
        weights = self.score(local).masked_fill(present == 0, -1e9).softmax(1)
        log_hazard: Tensor = self.head(torch.cat([(weights * local).sum(1), local[:, -1]], 1))
        return log_hazard


def attention_bilstm_cnn(exam: Exam) -> Floats:
    recipe, vocabulary = exam.recipe, vocabulary_of(exam.log)
    torch.manual_seed(recipe.seed)
    card = Card(
        churn=recipe.churn, horizon_days=recipe.horizon_days, architecture=Architecture(), vocabulary=vocabulary
    )
    examples = Examples(Model(card), exam.windows, start_of(exam.log), exam.cutoff)
    network, owners = _BiLstmCnn(len(vocabulary.types)), exam.windows.owners

    def log_hazard(rows: Ints, at: Ints) -> Tensor:
        """From the last WINDOW events up to each row, with how long before `at` each was."""
        steps = examples.last_step[rows][:, None] + np.arange(1 - WINDOW, 1)
        window = examples.step_rows[steps.clip(min=0)]
        present = (steps >= 0) & (owners[window] == owners[rows][:, None])
        ago = (at[:, None] - examples.times[window]).clip(min=0) / DAY
        numbers = np.log1p(np.dstack([examples.trace.events[window], ago])) / 2 - 1
        floats = (torch.from_numpy(values.astype(np.float32)) for values in (numbers, present[..., None]))
        result: Tensor = network(torch.from_numpy(examples.trace.types[window]), *floats)
        return result

    rng, optimiser = np.random.default_rng(recipe.seed), torch.optim.AdamW(network.parameters(), 1e-2)
    schedule = torch.optim.lr_scheduler.CosineAnnealingLR(optimiser, STEPS)
    for _ in range(STEPS):
        drawn = examples.draw(rng, BATCH, BATCH)
        wait, happened = torch.from_numpy(drawn.wait).float(), torch.from_numpy(drawn.happened)
        optimiser.zero_grad()
        survival_loss(log_hazard(drawn.rows, drawn.at), wait, happened).backward()
        nn.utils.clip_grad_norm_(network.parameters(), 1.0)
        optimiser.step()
        schedule.step()
    last_rows = exam.windows.bounds[exam.customers + 1] - 1
    with torch.no_grad():
        parts = np.array_split(last_rows, 1 + len(last_rows) // 4096)
        hazard = torch.cat([log_hazard(rows, np.full_like(rows, exam.cutoff)) for rows in parts]).exp().numpy()
    survival: Floats = np.exp(-hazard @ BIN_WIDTHS)
    return 1 - survival if recipe.churn == "cancel" else survival
