import FoundationEssentials
import NetQueueCore
import NetQueueHTTPServer
import NetQueueJobs
import NetQueueSystem
import NetQueueWire

/// A request to the socket API with its path and query decoded, and the checks that routes make on its parameters.
struct APIRequest: Sendable {
    let raw: ServerRequest
    let path: [String]
    private let allParameters: [(name: String, value: String)]
    /// A parameter with an empty value counts as absent, except in `requireValues`.
    private var parameters: [(name: String, value: String)] { allParameters.filter { !$0.value.isEmpty } }

    var method: HTTPMethod { raw.method }

    init(_ request: ServerRequest) {
        func decoded(_ text: some Collection<UInt8>) -> String { String(decoding: text.percentDecoded, as: UTF8.self) }
        let query = request.target.cut(at: "?")?.after ?? ""
        raw = request
        path = request.pathSegments
        allParameters = query.fields(separatedBy: "&").compactMap { pair in
            guard let (name, value) = pair.cut(at: "=") ?? (pair.isEmpty ? nil : (pair, "true")) else { return nil }
            return (decoded(name.utf8), decoded(value.utf8.map { $0 == UInt8(ascii: "+") ? UInt8(ascii: " ") : $0 }))
        }
    }

    subscript(name: String) -> String? { parameters.last { $0.name == name }?.value }

    /// Every value of a parameter that may be repeated.
    func all(_ name: String) -> [String] { parameters.filter { $0.name == name }.map(\.value) }

    /// Answers with `respond` if the request has this method, and otherwise with 405.
    func on(_ method: HTTPMethod, _ respond: () async throws -> RawResponse) async throws -> RawResponse {
        raw.method == method ? try await respond() : .methodNotAllowed([method])
    }

    func flag(_ name: String) throws -> Bool {
        switch self[name]?.lowercased() {
        case nil, "false", "0": false
        case "true", "1": true
        default: throw InputError("\(name) must be true or false")
        }
    }

    func number(_ name: String, in range: ClosedRange<Int>) throws -> Int? {
        guard let text = self[name] else { return nil }
        guard let number = Int(text), range.contains(number) else {
            let end = range.upperBound == .max ? "up" : "to \(range.upperBound)"
            throw InputError("\(name) must be a whole number from \(range.lowerBound) \(end)")
        }
        return number
    }

    func pageLimit() throws -> Int { min(try number("limit", in: 1...Int.max) ?? 100, 1000) }

    /// The whole of a small body. A longer one is refused with 413.
    func body(upTo limit: Int) async throws -> Data {
        do {
            return try await raw.body.collect(upTo: limit)
        } catch let error as RequestError where error.kind == .tooLarge {
            throw HTTPProblem(status: 413, detail: error.message)
        }
    }

    /// The job filter in the query. A parameter that is neither a filter nor one of `others` is refused, since a misspelt
    /// filter would select everything.
    func filter(besides others: [String] = []) throws -> JobFilter {
        var filter = JobFilter()
        for (name, value) in parameters where !others.contains(name) { try filter.set(name, to: value) }
        return filter
    }

    /// Refuses a parameter with an empty value. Routes that change jobs call this, since an unset shell variable in a
    /// filter would otherwise select every job.
    func requireValues() throws {
        guard let empty = allParameters.first(where: \.value.isEmpty) else { return }
        throw InputError("\(empty.name.quoted) is empty; leave it out, or give it a value")
    }

    /// Refuses any parameter that is not one of `names`.
    func allow(_ names: [String]) throws {
        guard let unknown = parameters.first(where: { !names.contains($0.name) }) else { return }
        let hint = names.isEmpty ? "this route has none" : "use " + names.joined(separator: " or ")
        throw InputError("\(unknown.name.quoted) is not a parameter here; \(hint)")
    }
}

extension RawResponse {
    static func json(_ value: some Encodable, status: Int = 200) throws -> RawResponse {
        RawResponse(
            status: status, headers: [.contentType: "application/json"],
            body: RawBody(try WireCoding.encode(value) + "\n".utf8))
    }

    /// Encodes off the event loop, for a page that may have a thousand items.
    static func json(large value: some Encodable & Sendable) async throws -> RawResponse {
        try await BlockingExecutor.compute { try .json(value) }
    }

    /// Copies an error's JSON into a header if the request is a HEAD, whose reply has no body.
    func repeatingProblem(for method: HTTPMethod) -> RawResponse {
        guard method == .head, let json = body.data else { return self }
        var response = self
        response.headers.append(Header(DaemonRefusal.header, bytes: json.trimmed))
        return response
    }
}
