from exercises.answers import right, wrong

EDGES = 'self.register_buffer("edges", edges)'
PEAK = 'self.register_buffer("peak", torch.ones(channels))'
MEMBERS = "nn.ModuleList(nn.Linear(4, 2) for _ in range(3))"

ANSWERS = {
    "01.1": [
        right({'"cuda:0"': '"cuda"', '"cpu"': 'torch.device("cpu")'}),
        wrong('"totals" is not', {'"totals": "cpu"': '"totals": "cuda:0"'}),
        wrong("3 of 7 predictions", {'"cpu"': '"cuda:0"'}),
        wrong("asks for a device", {'"cuda:0"': '"gpu"'}),
    ],
    "01.2": [
        right({EDGES: "self.edges = nn.Buffer(edges.clone())"}),
        wrong("as soon as the model is built", {EDGES: "self.edges = edges.cuda()"}),
        wrong(
            "even a frozen one", {EDGES: "self.edges = nn.Parameter(edges, requires_grad=False)"}
        ),
        wrong("not in the `state_dict`", {'"edges", edges': '"edges", edges, persistent=False'}),
        wrong(
            "`edges` is still on cpu",
            {EDGES: "self.edges = edges", "self.edges))": "self.edges.to(prices.device)))"},
        ),
        wrong("same two edges", {"torch.bucketize(prices, self.edges)": "(prices * 0).long()"}),
    ],
    "01.3": [
        right(
            {
                "nn.ModuleList(": "nn.Sequential(*(",
                "range(3))": "range(3)))",
                "torch.zeros(len(x), 2, device=x.device)": "0",
            }
        ),
        wrong(
            "`members[0].weight` is still on cpu", {MEMBERS: "[nn.Linear(4, 2) for _ in range(3)]"}
        ),
        wrong("`trust` has 3", {"nn.Parameter(": "nn.Buffer("}),
        wrong("While calling your model on cpu", {"device=x.device": 'device="cuda"'}),
        wrong("makes 1 copy", {", device=x.device)": ").to(x.device)"}),
        wrong("`trust` gets no gradient", {"self.trust.softmax": "self.trust.data.softmax"}),
    ],
    "01.4": [
        right({"self.peak = ": "with torch.no_grad(): self.peak[:] = ", ".detach()": ""}),
        wrong(
            "no business with `peak`",
            {
                PEAK: "self.peak = nn.Parameter(torch.ones(channels))",
                "self.peak = torch.max": "self.peak.data = torch.max",
            },
        ),
        wrong("autograd graph", {".detach()": ""}),
        wrong("In eval mode", {"if self.training": "if True"}),
        wrong("should leave `peak` at", {".abs()": ""}),
        wrong("`peak` is still on cpu", {PEAK: "self.peak = torch.ones(channels)"}),
    ],
}
