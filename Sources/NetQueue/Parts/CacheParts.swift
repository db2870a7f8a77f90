extension ResponseCache: RequestPart {
    /// The cache as a part.
    public var parts: Parts { Parts.change { $0.pipeline.route.cache = self } }
}

extension CachePolicy: RequestPart {
    /// The policy as a part.
    public var parts: Parts { Parts.change { $0.cachePolicy = self } }
}
