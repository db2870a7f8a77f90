import NetQueueSystem

/// SplitMix64.
struct Dice: RandomNumberGenerator {
    var state: UInt64

    mutating func next() -> UInt64 {
        state &+= 0x9E37_79B9_7F4A_7C15
        var mixed = (state ^ state >> 30) &* 0xBF58_476D_1CE4_E5B9
        mixed = (mixed ^ mixed >> 27) &* 0x94D0_49BB_1331_11EB
        return mixed ^ mixed >> 31
    }

    mutating func roll(_ range: Range<Int>) -> Int { Int.random(in: range, using: &self) }
    mutating func chance(_ percent: Int) -> Bool { roll(0..<100) < percent }
    mutating func pick<Item>(_ items: [Item]) -> Item { items[roll(0..<items.count)] }
}

/// Stands in for the event loop and the store's thread, and lets the seed decide which of them moves next.
///
/// Unchecked, like the rest of the simulation, because everything runs on the thread that calls ``run(steps:)``.
final class SimulatedThreads: TaskExecutor, WorkQueue, @unchecked Sendable {
    var dice: Dice
    private var tasks: ArraySlice<UnownedJob> = []
    private var storeWork: ArraySlice<@Sendable () -> Void> = []

    init(seed: UInt64) { dice = Dice(state: seed) }

    func enqueue(_ job: consuming ExecutorJob) { tasks.append(UnownedJob(job)) }
    func execute(_ work: @escaping @Sendable () -> Void) { storeWork.append(work) }

    /// Returns whether everything has come to rest.
    @discardableResult
    func run(steps: Int) -> Bool {
        for _ in 0..<steps {
            if tasks.isEmpty || dice.chance(20), let work = storeWork.popFirst() {
                work()
            } else if let task = tasks.popFirst() {
                task.runSynchronously(on: asUnownedTaskExecutor())
            } else {
                return true
            }
        }
        return tasks.isEmpty && storeWork.isEmpty
    }
}
