import FoundationEssentials
import NetQueueCore
import NetQueueHTTPServer
import NetQueueJobs
import NetQueueSystem

/// The temporary ids in one request.
struct TemporaryIDs: Sendable {
    var references: [String: CollectionLedger.Reference] = [:]

    /// The real ids of those that have one.
    var real: [String: JSON] { references.compactMapValues(\.realID) }
    var undelivered: Set<String> { Set(references.filter { $0.value.realID == nil }.keys) }
}

// Where a gateway's requests meet its collections. A temporary id may stand in a request for any path.
extension Gateway {
    /// Whether a read needs the ledger, and so cannot be answered straight from the cache.
    func involvesCollection(_ request: ServerRequest) -> Bool {
        ledger != nil
            && (settings.collection(at: request.target) != nil || TemporaryID.mayOccur(in: request.target.utf8))
    }

    /// Gives a read the real ids for its temporary ones, and answers it if it is of a collection.
    func readOwnWrites(_ request: inout ServerRequest, of kind: RequestKind, by caller: CallerResolver.Caller)
        async throws
        -> RawResponse?
    {
        guard ledger != nil else { return nil }
        do {
            let ids = try await resolveTemporaryIDs(in: &request, by: caller)
            guard kind == .read, request.method == .get || request.method == .head else { return nil }
            return try await CollectionRead(request, ids: ids, by: caller, on: self)?.response()
        } catch  where HTTPProblem(fromQueue: error).status == 503 {
            // As elsewhere, a read succeeds although the queue's store has failed.
            Log.warning("the gateway for \(upstream.name) could not apply its pending writes: \(error)")
            return nil
        }
    }

    /// Finds the caller's temporary ids in a request's target and body, and replaces those that have been delivered.
    /// Only a body that is in memory is searched.
    func resolveTemporaryIDs(in request: inout ServerRequest, by caller: CallerResolver.Caller) async throws
        -> TemporaryIDs
    {
        guard let ledger else { return TemporaryIDs() }
        let isSearched = TokenRewriter.applies(toBodyOf: request.headers, size: request.body.length ?? 0)
        let body = isSearched ? request.body.data ?? Data() : Data()
        let candidates = try await BlockingExecutor.compute(bytes: body.count) { [request] in
            var found = Set<String>()
            guard TemporaryID.mayOccur(in: request.target.utf8) || TemporaryID.mayOccur(in: body) else { return found }
            let finder = TokenRewriter { text in
                if TemporaryID.sequence(in: text) != nil { found.insert(String(decoding: text, as: UTF8.self)) }
                return nil
            }
            _ = try finder.rewrite(target: request.target)
            _ = try finder.rewrite(body: body, headers: request.headers)
            return found
        }
        guard !candidates.isEmpty else { return TemporaryIDs() }
        let references = try await ledger.access(by: caller) {
            try await ledger.references(among: candidates, for: caller)
        }
        let ids = TemporaryIDs(references: references)
        try await Self.replace(ids.real, in: &request)
        return ids
    }

    static func replace(_ ids: [String: JSON], in request: inout ServerRequest) async throws {
        guard !ids.isEmpty else { return }
        request.target = try TokenRewriter(replacing: ids).rewrite(target: request.target)
        guard let body = request.body.data, TokenRewriter.applies(toBodyOf: request.headers, size: body.count) else {
            return
        }
        request.body = try await BlockingExecutor.compute(bytes: body.count) { [headers = request.headers] in
            RawBody(try TokenRewriter(replacing: ids).rewrite(body: body, headers: headers))
        }
    }

    /// Whose writes a request sees. Callers are told apart as the cache tells them: by name, or else by auth headers.
    func owner(of request: ServerRequest, by caller: CallerResolver.Caller) -> String {
        if caller.isNamed, let name = caller.identity?.name { return Self.owner(named: name) }
        let secrets = request.headers.filter { callers.isSecret($0.name) }
        guard !secrets.isEmpty else { return "anonymous" }
        var writer = RecordWriter(version: 1)
        writer.write(secrets.map { "\($0.name.rawValue.lowercased()):\($0.value)" }.sorted()) { $0.write($1) }
        return "login:\(writer.digest)"
    }

    static func owner(named name: String) -> String { "name:" + name }
}
