import FoundationEssentials
import NetQueueCore
import NetQueueSystem

extension Journal {
    /// Puts the values from its parent's response into a job's request. Throws `InputError` if one cannot be had.
    func fillPlaceholders(in request: inout RawRequest, of job: QueuedJob) async throws {
        var body: Data?
        if Placeholders.apply(toBodyOf: request.headers, size: job.body.size) {
            body = try await request.body.collect(upTo: Limits.storedResponse)
        }
        let isInBody = body.map(Placeholders.occur) ?? false
        guard isInBody || Placeholders.occur(in: job.path.utf8), let parent = job.options.after else { return }

        let response: Data
        do {
            let stored = try await message(.response, of: parent)
            guard stored.job.response?.isTruncated != true else {
                throw InputError("the response of job \(parent), which it follows, was cut short")
            }
            response = try await stored.body.collect(upTo: Limits.storedResponse)
        } catch  where error is QueueError || error as? RecordError == .damaged {
            throw InputError("the response of job \(parent), which it follows, is no longer there")
        }
        let placeholders = try Placeholders(response: response)
        request.url.target = try placeholders.fill(target: request.url.target)
        if isInBody, let body { request.body = RawBody(try placeholders.fill(json: body)) }
    }

    /// A job's stored request or response, checked against its checksums.
    func message(_ part: JobPart, of id: JobID) async throws -> StoredMessage {
        let (job, payload) = try await read { (try $0.job(id), try $0.store.payload(part, of: id)) }
        guard let body = part == .request ? job.body : job.response?.body else { throw QueueError.noResponse(id) }
        let stored = try payload.orThrow(RecordError.damaged)
        return StoredMessage(
            job: job, headers: try stored.headers(), body: try await traits.spool.load(body, from: stored))
    }
}

/// The request of a job, or its last response.
package struct StoredMessage: Sendable {
    package var job: QueuedJob
    package var headers: Headers
    package var body: RawBody
}
