/// Numbers for new jobs, fetched many at a time.
///
/// Numbers that were fetched during a batch are higher than those of all jobs that any daemon acknowledged before it.
/// What a batch leaves over is used only where order does not matter, and not for long, so that lists stay in order of
/// acceptance as nearly as anyone can tell.
struct SequenceSupply {
    private static let shelfLife = Duration.milliseconds(100)
    private static let mostAtOnce = 1024

    private var unused: ArraySlice<Int> = []
    private var used = 0
    private var fetchedAt = ContinuousClock.now
    private var isFromThisBatch = false

    mutating func next(inOrder: Bool, by run: (Statement) throws -> Rows) throws -> Int {
        let isUsable = isFromThisBatch || (!inOrder && fetchedAt + Self.shelfLife > .now)
        if unused.isEmpty || !isUsable {
            let count = min(isUsable ? 2 * used : used, Self.mostAtOnce) + 1
            unused = try run("SELECT nextval('job_numbers') FROM generate_series(1, \(count))").map { $0.int(0) }[...]
            (used, fetchedAt, isFromThisBatch) = (0, .now, true)
        }
        guard let number = unused.popFirst() else { throw PostgresError(message: "the server gave no job number") }
        used += 1
        return number
    }

    mutating func endBatch() { isFromThisBatch = false }

    /// A server that has crashed gives out again any numbers that no commit made durable.
    mutating func discard() { unused = [] }
}
