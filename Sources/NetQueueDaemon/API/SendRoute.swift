import FoundationEssentials
import NetQueueCore
import NetQueueGateway
import NetQueueHTTPServer
import NetQueueJobs

/// Serves `ANY /v1/send/TARGET`, which stores the request itself, with its method, headers and body, as a job.
struct SendRoute {
    static let prefix = "/v1/send/"
    private static let json = Header(.contentType, "application/json")

    let queue: JobQueue

    /// Queues the request, and answers from the queue's callback once the job is on disk.
    func reply(to request: ServerRequest, responder: Responder) -> ServerReply {
        let answer = { @Sendable [method = request.method] (result: Result<Acceptance, any Error>) in
            responder.send {
                switch result {
                case .success(let accepted): Self.receipt(for: accepted)
                case .failure(let error): HTTPProblem(fromQueue: error).response.repeatingProblem(for: method)
                }
            }
        }
        do {
            // The queue starts a task only for a large body, which it must write to a file first.
            return .later(cancelling: queue.submit(try Self.job(from: request), then: answer))
        } catch {
            answer(.failure(error))
            return .later(cancelling: nil)
        }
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
