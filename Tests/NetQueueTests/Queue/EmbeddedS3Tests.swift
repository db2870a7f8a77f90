import FoundationEssentials
import NetQueue
import NetQueueTesting
import TestSupport
import Testing

@Suite struct EmbeddedS3Tests {
    private let folder: TemporaryFolder
    private let transport = FakeTransport()
    private let body = Data(repeating: 1, count: 5 << 20) + Data("the end".utf8)
    private let client: Client

    init() throws {
        folder = try TemporaryFolder()
        client = try transport.client {
            try Credential.awsSigV4(
                accessKeyID: "AKID", secretAccessKey: "secret", region: "r", service: "s3", name: "bucket")
        }
    }

    private var steps: [String] { transport.requests.map { "\($0.method) \($0.url.query ?? "")" } }

    private func serve(refusingSecondPart: Bool) {
        transport.answer { request in
            switch request.url.query {
            case "uploads": RawResponse(status: 200, text: "<R><UploadId>u</UploadId></R>")
            case "uploadId=u": RawResponse(status: 200, text: "<CompleteMultipartUploadResult><ETag>whole</ETag>")
            case "partNumber=2&uploadId=u" where refusingSecondPart: RawResponse(status: 403)
            default: RawResponse(status: 200, headers: [.eTag: "part"])
            }
        }
    }

    /// Returns the ticket of an upload that has failed after its first part.
    private func halfUpload(in queue: RequestQueue) async throws -> Ticket<Void> {
        serve(refusingSecondPart: true)
        let clip = Request<Void>(.put, "clip") { Body.data(body) }
        let ticket = try await queue.enqueue(clip, using: client) { QueueOptions(upload: .s3) }
        #expect(try await failure { try await ticket.value }.response?.status == 403)
        return ticket
    }

    @Test func anUploadGoesOnFromItsLastPart() async throws {
        let queue = try await RequestQueue.embedded(path: folder["queue"], clients: [client])
        let ticket = try await halfUpload(in: queue)
        serve(refusingSecondPart: false)
        try await ticket.retry()
        #expect(try await ticket.response.headers[.eTag] == "whole")
        let second = "PUT partNumber=2&uploadId=u"
        #expect(steps == ["POST uploads", "PUT partNumber=1&uploadId=u", second, second, "POST uploadId=u"])
        #expect(transport.requests[1].body.length == 5 << 20 && transport.requests[3].body.text == "the end")
        #expect(transport.requests.allSatisfy { $0.headers[.authorization]?.hasPrefix("AWS4-HMAC-SHA256 ") == true })
        try await queue.close()
    }

    @Test func removingAnUploadAbortsItWithASignedRequest() async throws {
        let queue = try await RequestQueue.embedded(store: .transient, clients: [client])
        try await halfUpload(in: queue).remove()
        try await eventually("the abort") { steps.last == "DELETE uploadId=u" }
        #expect(try transport.last.headers[.authorization]?.hasPrefix("AWS4-HMAC-SHA256 ") == true)
        try await queue.close()
    }
}
