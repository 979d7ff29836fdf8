from exercises.answers import right, wrong

NO_GRAD = "@torch.no_grad()"
SHARE = " * len(inputs) / len(x)"

ANSWERS = {
    "09.1": [
        right({": 1024,": ": 256 * 4,"}),
        wrong("back through a copy", {'CPU": 1024': 'CPU": 0'}),
        wrong("Whose memory", {'"row, detached": 1024': '"row, detached": 4'}),
    ],
    "09.2": [
        right({NO_GRAD: "", ".cpu()": ".detach()"}),
        right({NO_GRAD: "@torch.inference_mode()"}),
        wrong("still holds", {NO_GRAD: "", ".cpu()": ".cpu().clone()"}),
        wrong(
            "still holds",
            {
                NO_GRAD: "",
                "batch = batch.to(device)": "torch.cuda.empty_cache(); batch = batch.to(device)",
            },
        ),
        wrong("your function moved it", {"errors = []": 'errors, device = [], "cpu"; model.cpu()'}),
        wrong(
            "cannot train", {NO_GRAD: "", "errors = []": "errors = []; model.requires_grad_(False)"}
        ),
    ],
    "09.3": [
        right({".clone()": ".contiguous()"}),
        wrong("still holds the whole", {".clone()": ".detach()"}),
        wrong("still holds the whole", {"[:, 0].clone()": ".clone()[:, 0]"}),
        wrong("should be on cuda:0", {".clone()": ".cpu()"}),
        wrong("the whole document", {"encoder(tokens)": "encoder(tokens[:, :1])"}),
        wrong("round trip", {".clone()": ".cpu()", "cat(vectors)": "cat(vectors).cuda()"}),
    ],
    "09.4": [
        right(
            {
                f"targets){SHARE}": 'targets, reduction="sum") / y.numel()',
                "loss.detach()": "loss.item()",
            }
        ),
        wrong("count 1/1,000", {SHARE: ""}),
        wrong("rows=96", {SHARE: " / len(x.split(rows))"}),
        wrong(
            "still alive",
            {
                "loss.backward()": "",
                "loss.detach()": "loss",
                "return total": "total.backward(); return total.detach()",
            },
        ),
        wrong("1000 rows at once", {"split(rows)": "split(len(x))"}),
        wrong("Zeroing them", {"total = 0.0": "total = 0.0; model.zero_grad()"}),
        wrong("still has a graph", {".detach()": ""}),
    ],
}
