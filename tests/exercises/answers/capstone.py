from exercises.answers import right, wrong

RECENCY = "torch.linspace(0, 1, 60).softmax(dim=0)"
KEEP_RECENCY = f'self.register_buffer("recency", {RECENCY}, persistent=False)'
AUDIT = "audit(make_model(), batch, gpus=2).assert_clean()"
BARE = "model.module if isinstance(model, nn.DataParallel) else model"
LOAD = 'torch.load(path, map_location="cpu")'

ANSWERS = {
    "10.1": [
        right({'{"head"}': '("head",)'}),
        wrong("which of those are persistent", {'{"head"}': '{"head", "spread"}'}),
        wrong("anything random", {'twice": False': 'twice": True'}),
    ],
    "10.2": [
        right(
            {
                KEEP_RECENCY: "",
                "self.recency": "torch.linspace(0, 1, 60, device=x.device).softmax(0)",
            }
        ),
        wrong(
            "placeholder for `spread`", {'"spread", spread': '"spread", spread, persistent=False'}
        ),
        wrong("holds `smoothing`", {"smoothing, persistent=False": "smoothing"}),
        wrong(
            "Only the two blocks",
            {'self.register_buffer("spread", spread)': "self.spread = nn.Parameter(spread)"},
        ),
        wrong("makes 1 copy", {KEEP_RECENCY: "", "self.recency": f"{RECENCY}.cuda()"}),
        wrong(
            "different output on every call",
            {"self.sites(": "nn.Embedding(5, 8, device=x.device)("},
        ),
        wrong("no longer computes", {"self.smoothing @ ": ""}),
    ],
    "10.3": [
        right(
            {
                BARE: "model",
                LOAD: f'{{k.removeprefix("module."): v for k, v in {LOAD}.items()}}',
                "total = 0.0": "total = []",
                "total += loss.detach()": "total.append(loss.detach())",
                "total.item()": "sum(total).item()",
            }
        ),
        wrong("waits for the GPU", {", non_blocking=True": ""}),
        wrong("the server has none", {', map_location="cpu"': ""}),
        wrong("got no weights", {BARE: "model", LOAD: f"{LOAD}, strict=False"}),
        wrong("quite different model", {LOAD: f"{LOAD}, strict=False"}),
        wrong("`save` moved the model", {"bare.state_dict()": "bare.cpu().state_dict()"}),
        wrong(
            "memory grows",
            {
                "total = 0.0": "total, kept = 0.0, []",
                "optimizer.step()": "optimizer.step(); kept.append(batch)",
            },
        ),
    ],
    "10.4": [
        right(
            {
                AUDIT: "assert not audit(make_model(), (batch,), gpus=2).errors",
                "trace(strict=True)": "trace() as traced",
                "model(batch)": "model(batch)\n        assert traced.wait_count == 0",
            }
        ),
        right({"assert_clean()": "assert_clean(strict=True)"}),
        wrong("only under DataParallel", {", gpus=2": ""}),
        wrong("a layer made in `forward`", {".assert_clean()": ""}),
        wrong("an `if` on a tensor", {"strict=True": ""}),
        wrong("sound model", {AUDIT: "assert False"}),
    ],
}
