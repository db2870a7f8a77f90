/// The pages of a list. Each is fetched only when the loop asks for it.
public struct Pages<Page: Sendable>: AsyncSequence, Sendable {
    fileprivate let client: Client
    fileprivate let first: Request<Page>
    fileprivate let next: @Sendable (Response<Page>) throws -> (any Endpoint<Page>)?

    /// Starts at the first page.
    public func makeAsyncIterator() -> AsyncIterator { AsyncIterator(pages: self) }

    /// Fetches pages one by one.
    public struct AsyncIterator: AsyncIteratorProtocol {
        fileprivate let pages: Pages
        fileprivate var previous: Response<Page>?

        /// Fetches the next page, or returns nil after the last. After an error it tries the same page again.
        public mutating func next() async throws -> Page? {
            var request = pages.first
            if let previous {
                guard let following = try pages.next(previous) else { return nil }
                request = following.wholeRequest
            }
            let response = try await pages.client.response(for: request)
            previous = response
            return response.value
        }
    }
}

extension Client {
    /// The pages that start with `first`. From each response `next` builds the following request, or nil at the end.
    ///
    ///     client.pages(from: Request<[Todo]>("todos")) { $0.link("next").map { Request<[Todo]>($0) } }
    public func pages<Page>(
        from first: some Endpoint<Page>, next: @escaping @Sendable (Response<Page>) throws -> (any Endpoint<Page>)?
    ) -> Pages<Page> {
        Pages(client: self, first: first.wholeRequest, next: next)
    }
}
