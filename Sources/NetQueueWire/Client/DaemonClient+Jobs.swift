import FoundationEssentials
import NetQueueCore
import NetQueueJobs

extension DaemonClient {
    /// What an operator can do to a job. The raw value is the command and the route.
    package enum Action: String, Sendable {
        case retry, cancel, hold, release, remove
    }

    /// With `wait`, returns as soon as the job has ended or that time is up.
    package func job(_ id: JobID, wait: Duration? = nil, reveal: Bool = false) async throws -> Reply<JobView> {
        var request = request(.get, "/v1/jobs/\(id)", [("wait", wait?.exactText), ("reveal", reveal ? "true" : nil)])
        request.transfer.timeout += wait ?? .zero
        return try await call(request)
    }

    package func jobs(
        _ filter: JobFilter, limit: Int = 100, cursor: String? = nil, reveal: Bool = false
    ) async throws -> Reply<JobPage> {
        let paging: Query = [("limit", String(limit)), ("cursor", cursor), ("reveal", reveal ? "true" : nil)]
        return try await call(request(.get, "/v1/jobs", filter.query + paging))
    }

    /// The job's own body.
    package func requestBody(of id: JobID) async throws -> RawBody {
        try await send(request(.get, "/v1/jobs/\(id)/request")).body
    }

    /// The job's last response: its body and `Content-Type`, with its status in `Netqueue-Status`.
    package func response(of id: JobID) async throws -> RawResponse {
        try await send(request(.get, "/v1/jobs/\(id)/response"))
    }

    /// Returns the job as it now is, or nil if it was removed.
    @discardableResult
    package func perform(_ action: Action, on id: JobID, with edit: RetryBody? = nil) async throws -> Reply<JobView>? {
        let request = try request(for: action, under: "/v1/jobs/\(id)", query: [], edit: edit)
        guard action == .remove else { return try await call(request) }
        _ = try await send(request)
        return nil
    }

    /// An empty filter means every job.
    package func perform(
        _ action: Action, onAll filter: JobFilter, with edit: RetryBody? = nil
    ) async throws -> Reply<ChangeCount> {
        try await call(request(for: action, under: "/v1/jobs", query: filter.queryOrAll, edit: edit).withoutTimeout)
    }

    /// Jobs as JSON Lines. An empty filter means the unfinished and the failed.
    package func export(_ filter: JobFilter) async throws -> RawBody {
        try await send(request(.get, "/v1/export", filter.query)).body
    }

    package func importJobs(_ file: RawBody, onProgress: ProgressHandler? = nil) async throws -> Reply<ImportCount> {
        var request = request(.post, "/v1/import").withoutTimeout
        request.headers[.contentType] = "application/x-ndjson"
        request.body = file
        request.transfer.onProgress = onProgress
        return try await call(request)
    }

    private func request(for action: Action, under path: String, query: Query, edit: RetryBody?) throws -> RawRequest {
        let plain = action == .remove ? request(.delete, path, query) : request(.post, "\(path)/\(action)", query)
        return try edit.map { try plain.carrying($0) } ?? plain
    }
}

extension JobFilter {
    fileprivate var query: DaemonClient.Query { settings.map { ($0.name, $0.text) } }
    fileprivate var queryOrAll: DaemonClient.Query { isEmpty ? [("all", "true")] : query }
}
