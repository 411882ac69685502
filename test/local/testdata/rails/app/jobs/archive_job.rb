class ArchiveJob < SpikeJob
  def take(held, kib)
    name = "part-#{held.size}"
    held << [name, Random.bytes(1024) * (kib * 4)] # grows
  end
end
