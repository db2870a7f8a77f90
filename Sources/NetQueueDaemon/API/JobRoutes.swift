import NetQueueCore
import NetQueueHTTPServer
import NetQueueJobs
import NetQueueWire

/// The routes under `/v1/jobs`.
struct JobRoutes: Sendable {
    private static let verbs = ["retry", "cancel", "hold", "release"]

    let queue: JobQueue

    func respond(to call: Call, path: [String]) async throws -> RawResponse {
        let method = call.request.method
        guard let first = path.first else {
            if method == .get { return try await list(call) }
            return method == .delete ? try await change(.remove, matching: call) : .methodNotAllowed([.get, .delete])
        }
        if path.count == 1, Self.verbs.contains(first) {
            return try await call.on(.post) { try await change(await action(first, call), matching: call) }
        }
        guard let id = JobID(first) else { throw QueueError.noSuchJob(first) }
        if method != .get { try call.allow([]) }

        switch path.dropFirst().joined(separator: "/") {
        case "" where method == .get:
            return try await show(id, call)
        case "" where method == .delete:
            try await queue.perform(.remove, on: id)
            return RawResponse(status: 204)
        case "":
            return .methodNotAllowed([.get, .delete])
        case "request":
            return try await call.on(.get) { try await body(.request, of: id) }
        case "response":
            return try await call.on(.get) { try await body(.response, of: id) }
        case let verb where Self.verbs.contains(verb):
            return try await call.on(.post) {
                guard let job = try await queue.perform(await action(verb, call), on: id) else {
                    throw QueueError.noSuchJob(first)
                }
                return try .json(await queue.views(of: [job], revealing: false)[0])
            }
        default:
            throw HTTPProblem.noSuchRoute
        }
    }

    private func list(_ call: Call) async throws -> RawResponse {
        let (jobs, next) = try await queue.jobs(
            matching: call.filter(besides: ["limit", "cursor", "reveal"]),
            after: call.number("cursor", in: 0...Int.max) ?? 0,
            limit: min(call.number("limit", in: 1...Int.max) ?? 100, 1000))
        var page = JobPage(jobs: await queue.views(of: jobs, revealing: try call.flag("reveal")))
        page.next = next.map(String.init)
        return try .json(page)
    }

    private func show(_ id: JobID, _ call: Call) async throws -> RawResponse {
        try call.allow(["wait", "reveal"])
        let reveals = try call.flag("reveal")
        let job = try await queue.wait(for: id, timeout: call["wait"].map(Duration.init(parsing:)) ?? .zero)
        func pairs(_ headers: Headers?) -> [[String]]? {
            headers?.map { [$0.name.rawValue, reveals ? $0.value : $0.masked.value] }
        }
        var view = await queue.views(of: [job], revealing: reveals)[0]
        view.headers = pairs(try await queue.headers(.request, of: id))
        if job.response != nil { view.response?.headers = pairs(try await queue.headers(.response, of: id)) }
        return try .json(view)
    }

    private func body(_ part: JobPart, of id: JobID) async throws -> RawResponse {
        let message = try await queue.message(part, of: id)
        var response = RawResponse(status: 200, body: message.body)
        for header in message.headers where header.name == .contentType || header.name == .contentEncoding {
            response.headers.append(header)
        }
        if part == .response, let stored = message.job.response {
            response.headers["Netqueue-Status"] = String(stored.status)
            if stored.isTruncated { response.headers["Netqueue-Truncated"] = "true" }
        }
        return response
    }

    private func change(_ action: JobAction, matching call: Call) async throws -> RawResponse {
        try call.requireValues()
        var action = action
        // An origin is often written with a slash after it, and nobody means to send every job to the root.
        if case .retry(var edit) = action, edit.path == "/" {
            edit.path = nil
            action = .retry(edit)
        }
        let filter = try call.filter(besides: ["all"])
        guard try call.flag("all") || !filter.isEmpty else {
            throw InputError("give a filter, or all=true to change every job")
        }
        return try .json(ChangeCount(changed: await queue.perform(action, matching: filter)))
    }

    private func action(_ verb: String, _ call: Call) async throws -> JobAction {
        switch verb {
        case "cancel": .cancel
        case "hold": .hold
        case "release": .release
        default: .retry(try JobEdit(retryBody: await call.request.body.collectForAPI(upTo: 4 * Limits.headers)))
        }
    }
}
