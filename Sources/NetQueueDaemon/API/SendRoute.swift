import FoundationEssentials
import NetQueueCore
import NetQueueJobs

/// `ANY /v1/send/TARGET`: the request is the job.
struct SendRoute {
    static let prefix = "/v1/send/"
    private static let json = Header(.contentType, "application/json")

    let queue: JobQueue

    func respond(to request: ServerRequest) async throws -> RawResponse {
        let target = try JobTarget(
            parsing: String(decoding: request.target.utf8.dropFirst(Self.prefix.utf8.count), as: UTF8.self))
        var headers = request.headers
        let options = try JobOptions(takingFrom: &headers)
        let accepted = try await queue.submit(
            NewJob(request.method, target, headers: headers, body: request.body, options: options))

        // A `Receipt`, written by hand since this is the hottest path and neither value needs escaping.
        let id = accepted.id.description
        return RawResponse(
            status: accepted.isNew ? 202 : 200, headers: Headers([Self.json, Header(.location, "/v1/jobs/" + id)]),
            body: RawBody(Data("{\"id\":\"\(id)\",\"state\":\"\(accepted.state.rawValue)\"}\n".utf8)))
    }
}
