import FoundationEssentials
import NetQueueCore
import NetQueueJobs
import NetQueueWire

/// What a gateway answers to a write that it has queued: a route's `queued`. It is for clients that accept only the
/// answer which their server gives, such as 204.
package struct QueuedReply: Equatable, Sendable {
    private struct Receipt: Encodable {
        let queued = true
        let job: String
    }

    /// Where a queued form is sent on to.
    package enum Redirect: Equatable, Sendable {
        case referer
        case path(String)
    }

    package var redirect: Redirect?
    package var status = 202
    /// With neither this nor `contentType`, the body is a JSON object that names the job.
    package var body: String?
    package var contentType: String?

    package init() {}

    /// Whether the status is one that a body can go with (RFC 9110, sections 15.3.5 and 15.3.6).
    package var allowsBody: Bool { status != 204 && status != 205 }

    func response(for id: JobID) throws -> RawResponse {
        var headers: Headers = [.cacheControl: "no-store"]
        headers[.netqueueJob] = id.description
        // After a 201, a client would take `Location` for the resource that was created.
        if status != 201 { headers[.location] = "\(JobsEndpoint.path)/\(id)" }
        guard allowsBody else { return RawResponse(status: status, headers: headers) }

        let isReceipt = body == nil && contentType == nil
        let data = isReceipt ? try WireCoding.encode(Receipt(job: id.description)) : Data((body ?? "").utf8)
        let isJSON = isReceipt || (try? JSON(parsing: data)) != nil
        headers[.contentType] = contentType ?? (isJSON ? "application/json" : "text/plain; charset=utf-8")
        return RawResponse(status: status, headers: headers, body: RawBody(data))
    }
}
