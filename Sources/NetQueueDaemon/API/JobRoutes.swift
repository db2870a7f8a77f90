import FoundationEssentials
import NetQueueCore
import NetQueueHTTPServer
import NetQueueJobs
import NetQueueWire

/// The routes under `/v1/jobs`, which list, show and change jobs. The router and the gateways both use them.
struct JobRoutes: Sendable {
    private static let verbs = ["retry", "cancel", "hold", "release"]

    let queue: JobQueue
    /// Limits a list to the jobs of a gateway's caller.
    var owners: [String?]?

    func respond(to request: APIRequest, path: [String]) async throws -> RawResponse {
        let method = request.method
        guard let first = path.first else {
            if method == .get { return try await list(request) }
            if method == .delete { return try await change(.remove, matching: request) }
            return .methodNotAllowed([.get, .delete])
        }
        if path.count == 1, Self.verbs.contains(first) {
            return try await request.on(.post) { try await change(await action(first, request), matching: request) }
        }
        guard let id = JobID(first) else { throw QueueError.noSuchJob(first) }
        if method != .get { try request.allow([]) }

        switch path.dropFirst().joined(separator: "/") {
        case "" where method == .get:
            return try await show(id, request)
        case "" where method == .delete:
            try await queue.perform(.remove, on: id)
            return RawResponse(status: 204)
        case "":
            return .methodNotAllowed([.get, .delete])
        case "request":
            return try await request.on(.get) { try await body(.request, of: id) }
        case "response":
            return try await request.on(.get) { try await body(.response, of: id) }
        case let verb where Self.verbs.contains(verb):
            return try await request.on(.post) {
                guard let job = try await queue.perform(await action(verb, request), on: id) else {
                    throw QueueError.noSuchJob(first)
                }
                return try .json(await queue.views(of: [job], revealing: false)[0])
            }
        default:
            throw HTTPProblem.noSuchRoute
        }
    }

    private func list(_ request: APIRequest) async throws -> RawResponse {
        var filter = try request.filter(besides: ["limit", "cursor", "reveal"])
        filter.owners = owners
        let (jobs, next) = try await queue.jobs(
            matching: filter,
            after: request.number("cursor", in: 0...Int.max) ?? 0,
            limit: request.pageLimit())
        var page = JobPage(jobs: await queue.views(of: jobs, revealing: try request.flag("reveal")))
        page.next = next.map(String.init)
        return try await .json(large: page)
    }

    private func show(_ id: JobID, _ request: APIRequest) async throws -> RawResponse {
        try request.allow(["wait", "reveal"])
        let reveals = try request.flag("reveal")
        let job = try await queue.wait(for: id, timeout: request["wait"].map { try Duration(parsing: $0) } ?? .zero)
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

    private func change(_ action: JobAction, matching request: APIRequest) async throws -> RawResponse {
        try request.requireValues()
        var action = action
        // An origin is often written with a trailing slash. In a bulk retry that keeps each job's path, since nobody
        // means to send every job to the root.
        if case .retry(var edit) = action, edit.path == "/" {
            edit.path = nil
            action = .retry(edit)
        }
        let filter = try request.filter(besides: ["all"])
        guard try request.flag("all") || !filter.isEmpty else {
            throw InputError("give a filter, or all=true to change every job")
        }
        return try .json(ChangeCount(changed: await queue.perform(action, matching: filter)))
    }

    private func action(_ verb: String, _ request: APIRequest) async throws -> JobAction {
        switch verb {
        case "cancel": .cancel
        case "hold": .hold
        case "release": .release
        default: .retry(try JobEdit(retryBody: await request.body(upTo: 4 * Limits.headers)))
        }
    }
}

extension JobEdit {
    fileprivate init(retryBody body: Data) throws {
        self.init()
        if body.trimmed.isEmpty { return }
        guard let fields = (try? JSON(parsing: body))?.object,
            let given = try? WireCoding.decode(RetryBody.self, from: body),
            fields.keys.allSatisfy(["url", "headers", "credential", "new_key"].contains)
        else { throw InputError("the body must be a JSON object with any of url, headers, credential and new_key") }

        renewsKey = given.newKey ?? false
        if let url = given.url {
            let hasPath = url.fields(separatedBy: "/").count > (url.contains("://") ? 3 : 1) || url.contains("?")
            let target = hasPath ? try JobTarget(parsing: url) : nil
            base = try target?.base ?? JobTarget.Base(parsing: url)
            path = target?.path
        }
        for pair in given.headers ?? [] {
            switch pair.count {
            case 1: removedHeaders.append(Header.Name(pair[0]))
            case 2: headers.append(Header(Header.Name(pair[0]), pair[1]))
            default: throw InputError("each header must be a name and a value, or a name alone to remove it")
            }
        }
        if let name = given.credential {
            var options = JobOptions()
            try options.set(.credential, to: name, named: "credential")
            credential = options.credential
        }
    }
}
