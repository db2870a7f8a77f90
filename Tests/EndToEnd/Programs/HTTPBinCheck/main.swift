// Runs one exchange with httpbin and prints what came of it as JSON. test_library.py holds the expectations.
import FoundationEssentials
import NetQueue

let client = try Client(CommandLine.arguments[1]) {
    CookieJar()
    ResponseCache(storage: TransientStorage())
}

func failure(of endpoint: some Endpoint) async throws -> JSON {
    do {
        try await client.send(endpoint)
        return .null
    } catch let error as RequestError {
        return [.string(error.kind.description), JSON(error.response?.status ?? 0)]
    }
}

func each<Item>(_ items: [Item], _ run: (Item) async throws -> JSON) async throws -> JSON {
    var results: [JSON] = []
    for item in items { results.append(try await run(item)) }
    return .array(results)
}

func post(_ body: Body, to path: RequestPath = "post") async throws -> JSON {
    try await client.send(Request<JSON>(.post, path) { body })
}

func run(_ check: String) async throws -> JSON {
    switch check {
    case "methods":
        return try await each([HTTPMethod.get, .post, .put, .patch, .delete]) { method in
            let echo = try await client.send(Request<JSON>(method, "anything") { Parameters(["q": "é &+"]) })
            return [echo.method, echo.args.q, echo.json.q]
        }
    case "bodiless":
        return try await each([HTTPMethod.head, .options]) {
            .string(try await client.send(Request<String>($0, "get")))
        }
    case "form":
        return try await post(.form([("a", "1 +&="), ("a", "2"), ("é", "")])).form
    case "multipart":
        try Data(repeating: 0x61, count: 300_000).write(to: URL(filePath: "upload"))
        let echo = try await post(
            .multipart([
                FormPart("title", "Café"), FormPart("scan", .file("upload")),
                FormPart("note", .text("a\r\n--b"), filename: "n\".txt"),
            ]))
        return [echo.form.title, JSON(echo.files.scan.string?.count ?? 0), echo.files.note]
    case "compression":
        return [
            try await client.send(Request<JSON>("gzip")).gzipped,
            try await client.send(Request<JSON>("deflate")).deflated,
        ]
    case "redirects":
        return [
            .string(try await client.response(for: Request<Void>("absolute-redirect/3")).url.target),
            try await post(.text("kept"), to: "redirect-to?url=/anything&status_code=307").data,
            try await post(.text("lost"), to: "redirect-to?url=/anything&status_code=303").method,
            try await failure(of: Request<Void>("redirect/11")),
        ]
    case "cookies":
        return try await each(["cookies/set?a=1&b=2", "cookies/delete?a="] as [RequestPath]) {
            try await client.send(Request<JSON>($0)).cookies
        }
    case "auth":
        let login = Request<JSON>("basic-auth/ada/tea")
        return [
            try await failure(of: login),
            try await client.send(login.with { Auth.basic(user: "ada", password: "tea") }).user,
            try await client.send(Request<JSON>("bearer") { Credential.token { "fresh" } }).token,
        ]
    case "etags":
        return try await each(["etag/v1", "etag/v1", "cache/60", "cache/60"] as [RequestPath]) { path in
            let response = try await client.response(for: Request<JSON>(path))
            let sources: [RawResponse.Source: JSON] = [
                .network: "network", .revalidated: "revalidated", .cache: "cache",
            ]
            return response.status == 200 && !response.value.url.isNull ? sources[response.source] ?? .null : .null
        }
    case "streaming":
        let lines = try await client.send(Request<String>("stream/20")).split(separator: "\n")
        let saved = try await client.download(Request<Void>("stream-bytes/100000?chunk_size=999"), to: "download")
        var steps = Set<Int>()
        for await case .progress(let progress) in client.call(Request<Data>("drip?duration=1&numbytes=4&delay=0"))
            .events
        {
            steps.insert(progress.received)
        }
        return [JSON(lines.count), JSON(saved.value), .bool(steps.count > 1 && steps.max() == 4)]
    case "delays":
        return [
            try await failure(of: Request<Void>("delay/5") { Timeout(.milliseconds(300), connect: .seconds(30)) }),
            try await failure(of: Request<Void>("delay/1")),
        ]
    case "deadlines":
        // Each byte comes well within the timeout, so only the deadline can end these.
        let drip = Request<Void>("drip?duration=600&numbytes=6000&delay=0") { Deadline(.milliseconds(300)) }
        do {
            try await client.download(drip, to: "drip")
            return .null
        } catch let error as RequestError {
            let retried = Request<Void>("status/503") {
                Retry(attempts: 1000)
                Deadline(.milliseconds(300))
            }
            return [.string(error.kind.description), try await failure(of: drip), try await failure(of: retried)]
        }
    case "lines":
        let lines = try await client.stream(Request<Void>("stream/3")).lines
        let numbers = try await lines.reduce(into: [JSON]()) { $0.append(try JSON(parsing: $1).id) }
        let unzipped = try await client.stream(Request<Void>("gzip")).value.collect(upTo: 1 << 20)
        // This body would take ten minutes; its first byte does not wait for that.
        let slow = try await client.stream(Request<Void>("drip?duration=600&numbytes=6000&delay=0"))
        return [.array(numbers), try JSON(parsing: unzipped).gzipped, .bool(try await slow.contains { !$0.isEmpty })]
    case "outdating":
        let list = Request<Void>("cache/3600")
        let copy = list.with { CachePolicy.offline }
        var sources = [try await client.response(for: list).source, try await client.response(for: copy).source]
        try await client.send(Request<Void>(.post, "post") { Invalidates("cache") })
        sources += [try await client.response(for: copy).source, try await client.response(for: list).source]
        try await client.removeCopies(under: "cache")
        return .array(sources.map { .string($0.description) } + [try await failure(of: copy)])
    case "literals":
        let request = Request<JSON>(.post, "post") {
            Query("since", Date(timeIntervalSince1970: 0))
            Body.json(["user": ["name": check, "age": 7], "tags": ["a", 1, [true]], "note": nil])
        }
        let echo = try await client.send(request)
        return [echo.args.since, echo.json]
    default:
        return .null
    }
}

print(try await run(CommandLine.arguments[2]))
