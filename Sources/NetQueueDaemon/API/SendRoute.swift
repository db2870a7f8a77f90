import FoundationEssentials
import NetQueueCore
import NetQueueJobs

/// `ANY /v1/send/TARGET`: the request is the job.
struct SendRoute {
    static let prefix = "/v1/send/"
    private static let json = Header(.contentType, "application/json")

    let queue: JobQueue

    func respond(to request: ServerRequest) async throws -> RawResponse {
        Self.receipt(for: try await queue.submit(Self.job(from: request)))
    }

    /// Queues a small job without a task, or returns false for a larger one.
    func shortcut(_ request: ServerRequest, in exchange: Exchange) -> Bool {
        guard let body = request.body.data, body.count <= StoredBody.inlineLimit else { return false }
        let answer = { @Sendable (result: Result<Acceptance, any Error>) in
            exchange.answer {
                switch result {
                case .success(let accepted): Self.receipt(for: accepted)
                case .failure(let error): Problem(fromQueue: error).response
                }
            }
        }
        do { queue.submit(try Self.job(from: request), then: answer) } catch { answer(.failure(error)) }
        return true
    }

    private static func job(from request: ServerRequest) throws -> NewJob {
        let target = try JobTarget(parsing: String(Substring(request.target.utf8.dropFirst(prefix.utf8.count))))
        var headers = request.headers
        let options = try JobOptions(takingFrom: &headers)
        return NewJob(request.method, target, headers: headers, body: request.body, options: options)
    }

    /// A `Receipt`, written by hand since this is the hottest path and neither value needs escaping.
    private static func receipt(for accepted: Acceptance) -> RawResponse {
        let id = accepted.id.description
        let body = String(joining: #"{"id":""#, id, #"","state":""#, accepted.state.rawValue, "\"}\n")
        return RawResponse(
            status: accepted.isNew ? 202 : 200,
            headers: Headers([json, Header(.location, String(joining: "/v1/jobs/", id))]),
            body: RawBody(body.withBytes { Data(buffer: $0) }))
    }
}
