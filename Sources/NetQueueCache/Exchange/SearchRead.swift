import NetQueueCore
import NetQueueSystem

/// A POST that only reads, such as a search. It goes through ``CacheRead`` as a GET whose key includes the body, and is
/// turned back into the POST on its way to the server.
///
/// The server is always asked, since nothing tells the cache which writes change a search. The copy is for an outage.
struct SearchRead: Transport {
    private let post: RawRequest
    private let next: any Transport

    /// Nil unless the request is a search whose body is in memory.
    init?(_ request: RawRequest, next: any Transport) {
        guard request.cacheRules.isSearch, request.body.data != nil else { return nil }
        post = request
        self.next = next
    }

    /// The GET that stands in for the search.
    func standIn() async throws -> RawRequest {
        var get = post
        get.method = .get
        get.body = .empty
        get.cacheRules.isSearch = false
        get.headers.removeAll { $0.name == .range || $0.name.hasPrefix("If-") }
        if get.cachePolicy == .standard { get.cachePolicy = .revalidate }
        // The server's leave to share an answer is for the URL, and says nothing about the body.
        get.cacheRules.isShared = false
        get.cacheRules.keepsForOffline = true
        get.cacheRules.bodyHash = try await BlockingExecutor.compute(bytes: post.body.length ?? 0) { [post] in
            var writer = RecordWriter(version: 1)
            writer.write(optional: post.headers[.contentType])
            writer.write(optional: post.headers[.contentEncoding])
            writer.write(post.body.data ?? .init())
            return writer.digest
        }
        return get
    }

    /// Sends the caller's own request. The cache's validators are left out, since a POST would fail on them with 412.
    func send(_ standIn: RawRequest) async throws -> RawResponse { try await next.send(post) }
}
