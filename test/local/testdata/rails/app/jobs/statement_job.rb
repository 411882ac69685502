class StatementJob < SpikeJob
  def take(held, kib)
    held << Statement.new if held.empty?
    held.first.add_pages(kib)
  end
end
